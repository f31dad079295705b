"""Config files as people write them, right and wrong."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from spanreel.cli.data_folder import DataFolder
from spanreel.cli.wiring import Assembly
from spanreel.collector.config import Config, load_config
from spanreel.collector.yaml_file import read_yaml
from spanreel.model.errors import ConfigError
from tests.servers import run_cli

EXAMPLE = Path(__file__).parents[2] / "config.example.yml"


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "config.yml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def test_the_example_holds_the_defaults(tmp_path):
    example = load_config(EXAMPLE)
    assert replace(example, receivers={}, processors={}, exporters={}) == Config()
    written, default = (Assembly(config, DataFolder(tmp_path)) for config in (example, Config()))
    assert written.endpoints() == default.endpoints()
    for kind in ("processors", "exporters"):
        configs = [{id: c.config for id, c in getattr(a.collector, kind).items()} for a in (written, default)]
        assert configs[0] == configs[1]


def test_check_shows_the_pipelines_and_creates_nothing(file, tmp_path):
    result = run_cli("config", "check", file("processors:\n  redaction/strict: {email: true}\n  tagging:\n"))
    assert result.exit_code == 0
    assert "otlp, trace_v1 -> redaction, tagging, cost -> duckdb" in result.output
    assert "processors.redaction/strict is configured, but no pipeline names it" in result.output
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same(file, encoding):
    assert load_config(file(EXAMPLE.read_text().replace("\n", "\r\n"), encoding)) == load_config(EXAMPLE)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "webui:\nauth:\n  keys:\nreplay:\n"])
def test_what_is_empty_keeps_its_default(file, text):
    assert load_config(file(text)) == Config()


def test_environment_variables(file, monkeypatch):
    monkeypatch.setenv("TURNS", "12")
    monkeypatch.setenv("KEYS", "[a, b]")
    monkeypatch.setenv("ODD", "007: {x")
    config = load_config(
        file(
            "replay:\n  max_turns: ${env:TURNS}\n"
            "webui:\n  endpoint: ${env:ABSENT:-localhost}:${env:TURNS:-1}\n"
            "conventions:\n  session_attributes: ${env:KEYS}\n"
            "  person_attributes: ['${env:ODD}', '$${env:ODD}', $ODD, 'x${env:ABSENT}']\n"
        )
    )
    assert (config.replay.max_turns, config.webui.endpoint) == (12, "localhost:12")
    assert config.conventions.session_attributes == ("a", "b")
    assert config.conventions.person_attributes == ("007: {x", "${env:ODD}", "$ODD", "x")


def pipeline(**lists):
    lists = {"receivers": ["otlp"], "exporters": ["duckdb"], **lists}
    return f"service: {{pipelines: {{traces: {lists}}}}}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("recievers: {}", "recievers: unknown key 'recievers'. Did you mean 'receivers'?"),
        (
            "receivers: {otlp: {protocols: {grpc: {endpiont: x}}}}",
            "receivers.otlp.protocols.grpc.endpiont: unknown key 'endpiont'. Did you mean 'endpoint'?",
        ),
        ("processors: {redacton: {}}", "Did you mean 'redaction'?"),
        ("processors: {redaction: {email: maybe}}", "processors.redaction.email: Expected `bool`"),
        ("processors: {redaction: {patterns: {mine: '('}}}", "mine"),
        ("processors: {cost: {pricing_file: absent.yml}}", "Can't read absent.yml"),
        ("replay: {max_turns: 0}", "replay.max_turns: Expected `int` >= 1"),
        ("auth: {keys: [{name: a, sha256: b, scopes: []}]}", "auth.keys[0].sha256"),
        ("webui: {endpoint: '8787'}", "webui.endpoint: '8787' is not an endpoint"),
        ("webui: {endpoint: '0.0.0.0:8787'}", "needs a key"),
        ("receivers: {otlp: {protocols: {http: {endpoint: ':4318'}}}}", "needs a key"),
        ("webui: {public_url: 'https://traces.example'}", "needs a key"),
        ("webui: {}\nwebui: {}", "line 2: the key 'webui' appears twice"),
        ("webui:\n\tendpoint: x", "line 2"),
        ("- a list", "Expected `object`"),
        (
            pipeline(processors=["costs"]),
            "service.pipelines.traces.processors: unknown processor 'costs'. Did you mean 'cost'?",
        ),
        (pipeline(exporters=["duckdb", "duckdb"]), "listed twice"),
        (pipeline(exporters=[]), "service.pipelines.traces.exporters"),
        (pipeline().replace("traces", "metrics"), "service.pipelines.metrics"),
        ("exporters: {duckdb/2: }\n" + pipeline(exporters=["duckdb", "duckdb/2"]), "both stores"),
    ],
)
def test_a_mistake_is_named_in_one_line(file, text, said):
    result = run_cli("config", "check", file(text))
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert said in result.output


def test_a_file_in_another_encoding_names_the_cause(file):
    assert "Save the file as UTF-8" in run_cli("config", "check", file("# café\n", "cp1252")).output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nlimits: {}\n```\n", "line 1: a Markdown fence"),
        ("limits:\n\tmax_nesting: 9\n", "line 2: a tab"),
        ("limits:\n  max_nesting:\xa09\n  sql_max_rows: 5\n", "line 2: a no-break space"),
    ],
)
def test_a_character_that_came_with_pasting_is_named(tmp_path, text, cause):
    (path := tmp_path / "pasted.yml").write_bytes(text.encode())
    with pytest.raises(ConfigError, match=cause):
        read_yaml(path)
