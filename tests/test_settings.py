import pytest

from recommender.errors import WeltError
from recommender.settings import find_unused, load_settings
from recommender.tasks import TaskKey

FILE = """
port = 5001
cache_mb = 10
encoder = "general"
inception_url = "https://inception.example.org/base"
inception_password = "pä$$ word"
secrets_dir = "keys"

[[tasks]]
project = 3
encoder = "clinical"
nightly_model = "spert"

[[tasks]]
project = 3
layer = "Relation"
nightly = false
nightly_weighting = "pos-weight"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "welt.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(data_dir=tmp_path, **options)

    return load


def test_options_override_the_environment_and_that_the_file(load, tmp_path, monkeypatch):
    (tmp_path / "env").write_text("WELT_CACHE_MB=20\nWELT_MAX_BODY_MB=20\n")
    for name, value in {"ENV_FILE": tmp_path / "env", "MAX_BODY_MB": 30, "PORT": 5002, "ENCODER": ""}.items():
        monkeypatch.setenv(f"WELT_{name}", str(value))
    settings = load(FILE, port=5003, host=None)
    assert (settings.encoder, settings.cache_mb, settings.max_body_mb, settings.port) == ("general", 20, 30, 5003)


def test_each_table_that_fits_a_task_changes_only_what_it_names(load):
    settings = load(FILE)
    chosen = [
        settings.for_task(TaskKey("team", project, layer, "label"))
        for project, layer in [(1, "custom.Relation"), (3, "custom.NoRelation"), (3, "custom.Relation")]
    ]
    assert [(own.encoder, own.nightly_model, own.nightly) for own in chosen] == [
        ("general", "span", True),
        ("clinical", "spert", True),
        ("clinical", "spert", False),
    ]


def test_reads_a_file_from_windows(load):
    assert load(FILE.replace("\n", "\r\n").encode("utf-8-sig")) == load(FILE)


def test_folders_start_from_the_file_or_the_home(tmp_path, monkeypatch):
    (tmp_path / "other.toml").write_text('data_dir = "~/welt"\nsecrets_dir = "keys"')
    monkeypatch.setenv("WELT_CONFIG", str(tmp_path / "other.toml"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert (load_settings().data_dir, load_settings().secrets_dir) == (tmp_path / "home/welt", tmp_path / "keys")


def test_a_child_gets_the_servers_settings_though_the_file_has_changed(load, monkeypatch):
    monkeypatch.setenv("WELT_PORT", "5002")
    settings = load(FILE, port=5003)
    load("encoder = 'edited'\nredis_url = 'redis://edited'")
    for name, value in settings.as_environment().items():
        monkeypatch.setenv(name, value)
    assert load_settings() == settings
    assert [table.changes for table in load_settings().tasks] == [table.changes for table in settings.tasks]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", r"prot in .*welt.toml: no such setting \(is it port\?\)"),
        ("WELT_PORT = 1", r"no such setting \(is it port\?\)"),
        ("port = 'x'", "port in .*integer"),
        ("port = ", "cannot be read.*line 1|cannot be read.*end of document"),
        ("port = 1".encode("utf-16"), "UTF-8"),
        ("encoder = ''", "encoder in"),
        ("nightly_cpu_minutes = inf", "nightly_cpu_minutes in"),
        ("token = 'a/b'", "token in .*: expected letters, digits"),
        ("token = 'same'\nadmin_token = 'same'", "values of their own"),
        ("token = 'same'\nwebhook_secret = 'same'", "values of their own"),
        ("host = '127.0.0.1:5001'", "port is a setting of its own"),
        ("[server]\nport = 1", "no sections"),
        ("[tasks]\nproject = 1", "double brackets"),
        ("[[tasks]]\n[[tasks]]\nencodr = 'x'", r"table 2, encodr: no such setting \(is it encoder\?\)"),
        ("[[tasks]]\nport = 1", r"above the first \[\[tasks"),
        ("[[tasks]]\nendpoint = 'teams'", "expected team or personal"),
        ("nightly_weighting = 'heavy'", "nightly_weighting: there is no weighting"),
        (
            "[[tasks]]\nproject = 1\nnightly_model = 'tagger'\n[[tasks]]\nlayer = 'R'\nnightly_weighting = 're'",
            "which tagger does not learn",
        ),
    ],
)
def test_a_mistake_in_the_file_is_named(load, text, message):
    with pytest.raises(WeltError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("TASKS", "[", "WELT_TASKS is not JSON"), ("CONFIG", "absent.toml", "absent.toml"), ("PORT", "0", "WELT_PORT")],
)
def test_a_mistake_in_the_environment_is_named(load, monkeypatch, name, value, message):
    monkeypatch.setenv(f"WELT_{name}", value)
    with pytest.raises(WeltError, match=message):
        load(FILE)


@pytest.mark.parametrize(
    "url", ["http://:hunter2@h", "redis://:hunter/2@h", "redis://:2/hunter@h", "redis://:hunter?@h"]
)
def test_a_wrong_credential_is_not_quoted(load, url):
    with pytest.raises(WeltError, match="redis_url") as raised:
        load(f"token = 'hunter 2'\nredis_url = '{url}'")
    assert "hunter" not in str(raised.value)


def test_remarks_on_a_misspelt_variable_and_a_table_that_fits_no_task(load, monkeypatch):
    for name in ("PROT", "HOST", "SERVICE_PORT_HTTP"):
        monkeypatch.setenv(f"WELT_{name}", "1")
    variable, table = find_unused(load(FILE), [TaskKey("team", 3, "custom.relation", "label")])
    assert variable == "WELT_PROT is no setting, and is ignored; is it WELT_PORT?"
    assert "table 2 fits no task" in table
