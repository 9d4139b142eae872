from eqsat_opt.cli import terminal


def test_the_time_left_follows_the_pace_of_each_stage(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(terminal, "monotonic", lambda: now)
    steps = [(20, "Profiling", 1, 101), (40, "Profiling", 11, 101), (60, "Profiling", 81, 101), (80, "Racing", 0, None)]
    steps += [(100, "Profiling", 1, 101), (120, "Profiling", 51, 101)]
    with terminal.progress_line() as progress:
        for now, *step in steps:  # noqa: B007
            progress(*step)
    assert capsys.readouterr().err.splitlines() == [
        "Profiling 1 of 101",
        "Profiling 11 of 101, about 3 min left",
        "Profiling 81 of 101, about 10 s left",
        "Racing",
        "Profiling 1 of 101",
        "Profiling 51 of 101, about 20 s left",
    ]
