import runpy

import pytest

from tests.workbench.samples import EXAMPLES

SAYS = {
    "own_cost_model": ["portable: pools before the Conv", "accelerator: pools after the Conv"],
    "own_extractor": ["ilp: 1 Transposes", "critical path: 1 Transposes"],
    "own_rule": ["found sound: 1", "{'Exp': 2, 'Mul': 1} -> {'Add': 1, 'Exp': 1}"],
}


@pytest.mark.parametrize("script", [EXAMPLES / f"{name}.py" for name in SAYS], ids=lambda path: path.stem)
def test_example(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    for line, expected in zip(capsys.readouterr().out.splitlines(), SAYS[script.stem], strict=True):
        assert expected in line
