"""What the pages say of real agents, and of a simulated fleet."""

import gzip
import html
import re
import socket

import pytest

from rackproof.names import split_address
from tests.web.client import fetch
from tests.web.samples import MARKUP, SECRET, SETTING


def link(answer, relation):
    found = re.search(rf'rel="{relation}" href="([^"#]*)', answer.body.decode())
    return found and html.unescape(found[1])


def test_a_node_shows_its_telemetry_and_inventory(small):
    page = fetch(small.http, "/nodes/n1").text

    assert re.search(r"gpu1 87 °C 118 W of 700 W 1980 MHz 0% 300 MiB of 79.6 GiB ! thermal none 18 up", page)
    assert re.search(r"mlx5_1 up 400 Gb/s .* ! x4 of x16", page)
    assert "gpu[0-1].vbios 96.00.74.00.01" in page
    assert "No open finding blames this node." in page


def test_no_page_shows_a_runtimes_environment(small):
    # It is in the fingerprint, so `collector explain` can show it.
    assert SETTING.encode() in small.stored()
    paths = ["/", "/findings", "/nodes/n1", "/nodes/n2", "/runs", "/runs/1", "/runs/1/jobs/4"]

    pages = " ".join(fetch(small.http, path).body.decode() for path in paths)

    assert "runtime=tuned" in pages and "the token was [secret]" in pages
    assert SECRET not in pages and SETTING not in pages


def test_a_long_log_comes_in_bounded_parts_that_add_up_to_it(small):
    [log] = [path for path in small.config.parent.glob("files/*/*/n2/logs/*") if "broke" in path.read_text()]
    lines = [f"line {number} é" for number in range(40_000)]
    log.with_name("long.log").write_text("".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in lines) + MARKUP)

    page = fetch(small.http, "/runs/1/jobs/4")
    assert len(page.body) < 50_000
    assert MARKUP in page.text and b"<b id=injected>" not in page.body
    assert b"\x1b" not in page.body and b"31m" not in page.body
    seen = re.findall(r"line \d+ é", page.text)
    while earlier := link(page, "prev"):
        page = fetch(small.http, f"/runs/1/jobs/4{earlier}")
        assert len(page.body) < 300_000
        seen = re.findall(r"line \d+ é", page.text) + seen
    assert seen == lines


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/nothing", 404, "no such page"),
        ("/nodes/n22", 404, "Unknown node 'n22'; did you mean 'n2'?"),
        ("/nodes/%3Cb%3E%ff%00", 404, "Unknown node '<b>"),
        ("/nodes?name=n", 404, "n[1-2]"),
        ("/runs/999", 404, "There is no run 999."),
        ("/runs/" + "9" * 30, 404, "There is no run"),
        ("/runs/%C2%B2", 404, "There is no run ²."),
        ("/runs/1?node=n3", 404, "Run 1 is on n[1-2], not 'n3'."),
        ("/runs/1?jobs=-1", 400, "jobs must be a whole number"),
        ("/runs?before=x", 400, "before must be a whole number"),
        ("/runs/1/jobs/99", 404, "Run 1 has no job 99."),
        ("/runs/1/jobs/1?node=../n2", 404, "Job 1 is on n1"),
        ("/runs/1/jobs/1?log=../../../../../operator.yaml", 404, "has no log"),
        ("/static/../server.py", 404, "no such page"),
    ],
)
def test_a_bad_address_says_what_is_wrong(small, path, status, says):
    answer = fetch(small.http, path)

    assert answer.status == status and says in answer.text
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]


def test_a_redirect_never_leaves_the_site(small):
    assert fetch(small.http, "/https://example.org/").headers["Location"] == "../../../https://example.org"


def test_nothing_can_be_changed(small):
    answer = fetch(small.http, "/runs/1", method="DELETE")

    assert (answer.status, answer.headers["Allow"]) == (405, "GET, HEAD")


def test_a_malformed_request_leaves_no_traceback_in_the_log(small):
    with socket.create_connection(split_address(small.http)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nbroken header\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "Traceback" not in small.log("collector")


@pytest.mark.parametrize(
    ("accepted", "is_packed"), [("gzip", True), ("br, GZIP;q=0.5", True), ("gzip;q=0", False), ("br", False)]
)
def test_metrics_are_compressed_if_asked(small, accepted, is_packed):
    answer = fetch(small.http, "/metrics", {"Accept-Encoding": accepted})

    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert (answer.headers["Content-Encoding"] == "gzip") is is_packed
    assert b'rackproof_node_up{node="n2"} 1' in (gzip.decompress(answer.body) if is_packed else answer.body)


def test_verdicts_are_folded_by_range_with_the_failures_first(large):
    page = fetch(large.cluster.http, "/runs/1").text

    assert re.search(r"Why gpu0014 fail bus_bandwidth 1\d\d GB/s is 4\d% below its peers'", page)
    assert "gpu[0001-0013,0015-0051,0053-0082,0084-0100] (97) pass" in page


def test_jobs_are_paged_with_those_of_failed_nodes_first(large):
    pages, query = [], "?"
    while query:
        page = fetch(large.cluster.http, f"/runs/1{query}")
        pages.append([int(number) for number in re.findall(r">job (\d+)<", page.body.decode())])
        query = link(page, "next")

    jobs = large.run["jobs"]
    assert len(pages) == 3
    assert sorted(number for page in pages for number in page) == [job["number"] for job in jobs]
    assert {job["number"] for job in jobs if large.slow.keys() & job["nodes"]} <= set(pages[0])


def test_an_offline_node_shows_no_old_telemetry(large):
    assert "47 °C" in fetch(large.cluster.http, "/nodes/gpu0001").text
    page = fetch(large.cluster.http, f"/nodes/{large.offline[0]}").text
    assert "°C" not in page and "None while its agent is offline." in page
