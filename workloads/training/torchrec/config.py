"""Reading the YAML of TorchRec's `benchmark_train_pipeline`."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from workloads import parameters as p
from workloads.configuration import BadKey, Configuration, Tree, as_written
from workloads.training.torchrec import tables
from workloads.training.torchrec.tables import Table

T = TypeVar("T")

_RUN, _INPUT, _PLANNER, _SHARDING = "RunOptions", "ModelInputConfig", "PlannerConfig", "ShardingConfig"
_TABLES, _SELECTION = "EmbeddingTablesConfig", "ModelSelectionConfig"
_MODEL = f"{_SELECTION}.model_config"
_LAYERS = f"{_MODEL}.submodule_kwargs"

# A parameter, its key, and the sections that have held the key from release to release, the latest first.
_COPIED = (
    ("pipeline", "pipeline", ["PipelineConfig"]),
    ("sharding", "sharding_type", [_PLANNER, _RUN]),
    ("kernel", "compute_kernel", [_PLANNER, _RUN]),
    ("batch_size", "batch_size", [_RUN, _INPUT, _SELECTION]),
    ("pin_memory", "pin_memory", [_INPUT, _SELECTION]),
    ("pooling", "feature_pooling_avg", [_INPUT, _SELECTION]),
    ("float_features", "num_float_features", [_INPUT, _MODEL, _SELECTION]),
    ("tables", "num_unweighted_features", [_TABLES]),
    ("weighted_tables", "num_weighted_features", [_TABLES]),
    ("width", "embedding_feature_dim", [_TABLES]),
    ("rows", "base_row_size", [_TABLES]),
    ("table_dtype", "table_data_type", [_TABLES]),
    ("top_width", "over_arch_out_size", [_LAYERS]),
    ("top_layers", "over_arch_hidden_layers", [_LAYERS]),
    ("optimizer", "dense_optimizer", [_SHARDING, _RUN]),
    ("learning_rate", "dense_lr", [_SHARDING, _RUN]),
    ("sparse_optimizer", "sparse_optimizer", [_RUN]),
    ("sparse_optimizer", "fused_params.optimizer", [_SHARDING]),
    ("sparse_learning_rate", "sparse_lr", [_RUN]),
    ("sparse_learning_rate", "fused_params.learning_rate", [_SHARDING]),
)
_ONLY_CHOICES = (
    ("model_name", [_SELECTION], "test_sparse_nn"),
    ("planner_type", [_PLANNER, _RUN], "embedding"),
)
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_DONE_ANYWAY = {
    f"{_LAYERS}.skip_regroup": _TRUE,
    f"{_MODEL}.over_arch_clazz": ("testoverarchlarge",),
    f"{_RUN}.sync_batch": _TRUE,
    f"{_RUN}.sync_fwd": _TRUE,
    f"{_RUN}.ga_num_steps": ("1",),
    **{
        f"{section}.{name}": values
        for section in (_INPUT, _SELECTION)
        for name, values in {
            "long_kjt_indices": _TRUE,
            "long_kjt_offsets": _TRUE,
            "long_kjt_lengths": _TRUE,
            "use_offsets": _FALSE,
            "use_variable_batch": _FALSE,
        }.items()
    },
}


def read(config: Configuration) -> None:
    """What the file leaves out keeps the default preset's value, which is TorchRec's own default."""
    for name, sections, only in _ONLY_CHOICES:
        key = _find(config, name, sections)
        if (chosen := config.text(key)) not in (None, only):
            raise BadKey(key, f"{chosen!r} is not supported; only {only} is")
    config.give("pipeline", "base", "PipelineConfig.pipeline")
    for parameter, name, sections in _COPIED:
        config.copy(_find(config, name, sections), parameter)
    for key, values in _DONE_ANYWAY.items():
        config.accept(key, *values)
    _read_steps(config)
    _read_bottom(config)
    _read_tables(config)

    if size := config.text(key := _find(config, "world_size", [_RUN, _PLANNER])):
        config.notes.append(
            f"{key} is {size}, but the job has a rank for each GPU of its nodes. "
            "The step's nodes, group and ranks_per_node decide that."
        )
    if config.take(key := _find(config, "pooling_factors", [_PLANNER, _RUN])):
        config.notes.append(f"{key} is not used: the planner is given the pooling that the batches have.")
    if config.peek(f"{_RUN}.profile_dir"):
        config.notes.append("For traces, name the steps with the parameter profile, such as 10..12.")


def _find(config: Configuration, name: str, sections: Sequence[str]) -> str:
    """The key that sets `name`. As in TorchRec, one at the top of the file overrides a section's."""
    keys = [name, *(f"{section}.{name}" for section in sections)]
    first, *others = [key for key in keys if config.peek(key)] or [keys[1]]
    for key in others:
        if config.take(key) != config.peek(first):
            config.notes.append(f"{key} is overridden by {first}.")
    return first


def _value(key: str, found: Tree | None, reader: p.Reader[T]) -> T:
    if found is None:
        raise BadKey(key, "is missing")
    written = as_written(key, found)
    try:
        return reader(written)
    except ValueError as error:
        raise BadKey(key, str(error)) from None


def _read_steps(config: Configuration) -> None:
    config.copy(batches := _find(config, "num_batches", [_RUN, _INPUT]), "batches")
    iterations, benchmarks = (_find(config, name, [_RUN]) for name in ("num_iters", "num_benchmarks"))
    key = iterations if config.peek(iterations) else batches
    steps = config.read(key, p.integer(1), 10)
    # A file that only asks for traces has no benchmarks.
    repeats = max(1, config.read(benchmarks, p.integer(0), 5))
    config.give("steps", str(steps * repeats), key)


def _read_bottom(config: Configuration) -> None:
    hidden, last = f"{_LAYERS}.dense_arch_hidden_sizes", f"{_LAYERS}.dense_arch_out_size"
    if config.peek(hidden) or config.peek(last):
        widths = _value(hidden, config.take(hidden), p.items) if config.peek(hidden) else []
        width = config.read(last, p.integer(1), 8)
        config.give("bottom_widths", [*widths, str(width)], hidden if widths else last)


def _read_tables(config: Configuration) -> None:
    """The first list adds to the tables without weights, and the second to those with."""
    key = _find(config, "additional_tables", [_TABLES])
    found = []
    for position, listed in enumerate(_list(key, config.take(key))):
        entries = _list(f"{key}[{position}]", listed)
        if position > 1 and entries:
            config.notes.append(f"{key}[{position}] is left out, as it is by TorchRec's test_sparse_nn.")
            continue
        for index, entry in enumerate(entries):
            found.append(str(_table(config, f"{key}[{position}][{index}]", entry, weighted=position == 1)))
    if found:
        config.give("extra_tables", found, key)


def _list(key: str, found: Tree | None) -> Sequence[Tree]:
    if isinstance(found := found or [], str | Mapping):
        raise BadKey(key, "takes a list: additional_tables holds lists of tables, each begun with '- -'")
    return found


def _table(config: Configuration, key: str, entry: Tree, *, weighted: bool) -> Table:
    if not isinstance(entry, Mapping):
        raise BadKey(key, "takes a table, with name, num_embeddings and embedding_dim")
    left = {name: value for name, value in entry.items() if value}

    def field(name: str, reader: p.Reader[T], default: Tree | None = None) -> T:
        return _value(f"{key}.{name}", left.pop(name, default), reader)

    name = field("name", p.text)
    field("config_class", p.one_of(["embeddingbagconfig"]), "EmbeddingBagConfig")
    constraints = f"{_PLANNER}.additional_constraints.{name}"
    if config.parameters["pipeline"][1] == "prefetch":
        config.accept(f"{constraints}.cache_params.prefetch_pipeline", *_TRUE)

    def choices(name: str, valid: Sequence[str]) -> tuple[str, ...]:
        found = config.take(f"{constraints}.{name}")
        return _value(f"{constraints}.{name}", found, p.some_of(valid)) if found else ()

    table = Table(
        field("num_embeddings", tables.read_rows),
        field("embedding_dim", tables.read_width),
        weighted,
        len(field("feature_names", p.names, [name])),
        field("data_type", p.one_of(tables.BYTES, tables.DTYPE_ALIASES)) if "data_type" in left else "",
        choices("sharding_types", tables.SHARDINGS),
        choices("compute_kernels", tables.KERNELS),
    )
    if left:
        config.notes.append(f"Not supported, and left out of the table {name}: {', '.join(left)}.")
    return table
