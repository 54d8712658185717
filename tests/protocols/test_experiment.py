import tomllib
from pathlib import Path

import pytest
from shell import write

from fedrig.errors import BadInput
from fedrig.launch.run import loading, planning
from fedrig.protocols.config.files import as_table, as_toml
from fedrig.protocols.config.frozen import FrozenFile


def test_options_override_the_file_key_by_key():
    write("a/e.toml", 'rounds = 5\nlinks = "4g"\ndata = "t.csv"\n[fog]\nalpha = 0.2\narea_km = 1')
    given = {"rounds": "7", "links.cloud.delay_ms": "9", "fog": {"alpha": 0.9}, "batch-size": 4}
    settings = loading.load(Path("a/e.toml"), given)
    assert (settings.rounds, settings.batch_size) == (7, 4)
    assert (settings.links.profile, settings.links.cloud.delay_ms) == ("4g", 9)
    assert (settings.fog.alpha, settings.fog.area_km) == (0.9, 1)
    assert settings.data == str(Path("a/t.csv").absolute())


def test_a_written_experiment_reads_back_the_same():
    own = {"idle_watts": 1, "busy_watts": 2}
    given = {"devices": {"edge-1": own, "fog": "none"}, "hidden": "8,4", "links.fog_fog.mbps": 3}
    settings = loading.load(None, given | {"options.my-key": 2, "target": 'a "b"\\'})
    assert tomllib.loads(as_toml(as_table(settings)))["format"] == 2
    assert loading.load(Path(write("e.toml", as_toml(as_table(settings))))) == settings


def test_a_file_from_notepad_is_read():
    Path("e.toml").write_bytes(b"\xef\xbb\xbfrounds = 3\r\nmodel = 'gru'\r\n")
    assert loading.load(Path("e.toml")).rounds == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"roundz": 3}, 'no setting "roundz". Did you mean "rounds"'),
        ({"area_km": 3}, 'Did you mean "fog.area_km"'),
        ({"links.cloud.delay": 3}, 'Did you mean "links.cloud.delay_ms"'),
        ({"devices.edge.idle_wats": 3}, 'Did you mean "devices.edge.idle_watts"'),
        ({"devices.edge.idle_watts": 3}, '"devices.edge.busy_watts" is missing'),
        ({"rounds": 0}, "rounds cannot be 0. It should be greater than or equal to 1"),
        ({"rounds": "many"}, "should be a valid integer"),
        ({"learning_rate": "nan"}, "finite"),
        ({"edges": 10**6}, "less than or equal to 1000"),
        ({"links": "3g"}, "'wifi', '4g' or '5g'"),
        ({"fog": 3}, "It is a table"),
        ({"model": "gur"}, 'no model "gur". Did you mean "gru"'),
        ({"model": "absent.py:build"}, "Cannot read .*absent.py"),
        ({"model": "m.py"}, "m.py:NAME"),
        ({"model": "m.py:biuld"}, 'does not define "biuld". Did you mean "build"'),
        ({"model": "broken.py:build"}, r"broken.py, line 2"),
    ],
)
def test_bad_settings_name_the_cause_and_the_remedy(given, message):
    write("m.py", "def build(a, b): pass")
    write("broken.py", "import os\ndef build(:")
    with pytest.raises(BadInput, match=message):
        loading.load(None, given)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("model = gru", "not valid TOML.*line 1"), ("format = 3", "newer fedrig")],
)
def test_bad_files(text, message):
    with pytest.raises(BadInput, match=message):
        loading.load(Path(write("e.toml", text)))


def test_the_hash_of_code_covers_what_it_imports_but_not_its_line_ends():
    main = Path(write("m.py", "import os\nfrom blocks import wide\n"))
    write("blocks.py", "wide = 1\n")
    before = FrozenFile.read_code(main).sha256
    main.write_bytes(main.read_bytes().replace(b"\n", b"\r\n"))
    assert FrozenFile.read_code(main).sha256 == before
    write("blocks.py", "wide = 2\n")
    assert FrozenFile.read_code(main).sha256 != before


def resolved(**given):
    settings = loading.load(None, given)
    return planning.plan_for(settings, planning.table_for(settings))


def test_column_groups_get_the_sound_layout_and_pooling_unless_a_papers_is_asked_for():
    settings = resolved(data="hemodialysis", model="cnn").settings
    assert (settings.layout, settings.pooling) == ("union", "flatten")


@pytest.mark.parametrize(
    ("given", "note"),
    [
        (
            {"topology": "local", "fraction": 0.5},
            "fraction does nothing without a topology that federates.",
        ),
        (
            {"strategy": "fedsgd", "epochs": 5},
            "epochs does nothing without training in batches, with no --local-steps.",
        ),
    ],
)
def test_a_key_that_does_nothing_is_named(given, note):
    assert resolved(**given).notes == [note]


def test_a_strategys_defaults_fill_whatever_the_user_left_open():
    def strategy(defaults):
        return (
            write("s.py", f"import fedrig\nS = fedrig.Strategy(defaults=lambda s: {defaults})")
            + ":S"
        )

    settings = resolved(strategy=strategy({"epochs": 7, "rounds": 3}), rounds=20).settings
    assert (settings.epochs, settings.rounds) == (7, 20)
    with pytest.raises(BadInput, match=r'`defaults` of .* Did you mean "pooling"'):
        resolved(strategy=strategy({"poolng": "weighted"}))
