"""perftest's --out_json, which is not JSON before 24.01 and does not name the unit of its bandwidth."""

import re

_FIELD = re.compile(r'"?(?<![\w.])([\w.]+)"?\s*:\s*"?([\w.+-]+)"?\s*[,}\n]')
_MIB, _GBIT = 2**20, 1e9 / 8


def as_tables(text: str) -> str:
    """The same results as perftest would print them, or nothing if this is no such file."""
    lines = []
    for report in re.split(r'\btest_info"?\s*:', text)[1:]:
        fields = dict(_FIELD.findall(report.replace("\r", "\n")))
        if "Connection_type" not in fields:
            continue
        lines += [fields.get("test", "").replace("_", " ").replace("RDMA ", "RDMA_")]
        lines += [f"Device : {fields['Device']}"] if "Device" in fields else []
        lines += [f"Number of qps : {fields.get('Number_of_qps')} Transport type"]
        start = f"{fields.get('MsgSize')} {fields.get('n_iterations')}"
        if "t_avg" in fields:
            lines += ["#bytes #iterations t_avg[usec]", f"{start} {fields['t_avg']}"]
        elif unit := _unit(fields):
            header = f"#bytes #iterations BW average[{unit}] MsgRate[Mpps]"
            lines += [header, f"{start} {fields['BW_average']} {fields['MsgRate']}"]
        lines.append("-" * 20)
    return "".join(f"{line}\n" for line in lines)


def _unit(fields: dict[str, str]) -> str | None:
    """The two are 119 times apart, so the message rate tells which it is."""
    try:
        printed, rate = float(fields["BW_average"]), float(fields["MsgRate"]) * int(fields["MsgSize"]) * 1e6
    except (KeyError, ValueError):
        return None
    return "Gb/sec" if printed * (_MIB * _GBIT) ** 0.5 < rate else "MiB/sec"
