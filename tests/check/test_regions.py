from eqsat_opt.check.regions import regions
from tests.model.texts import noise, parse


def diff(old: str, new: str, **new_weights):
    before, after = (
        parse(f"(float[3,3] x) => (float[3,3] y) {{ {body} }}", **weights)
        for body, weights in ((old, {"w": noise(3)}), (new, {"w": noise(3)} | new_weights))
    )
    return [
        ([node.op_type for node in r.old_nodes], [node.op_type for node in r.new_nodes], r.inputs, r.outputs)
        for r in regions(before, after)
    ]


def test_equal_models_have_no_regions():
    body = "a = Transpose<perm=[1,0]>(x) y = Add(a, w)"
    assert diff(body, body) == []


def test_a_shared_name_separates_regions_and_a_shared_constant_does_not_join_them():
    assert diff(
        "t = Neg(w) a = Add(x, t) b = Relu(a) y = Mul(w, b)", "a = Sub(x, k) b = Relu(a) y = Mul(b, k)", k=noise(3)
    ) == [(["Neg", "Add"], ["Sub"], ("x",), ("a",)), (["Mul"], ["Mul"], ("b",), ("y",))]


def test_a_fresh_value_joins_its_readers():
    assert diff("a = Abs(x) y = Add(a, x)", "n = Neg(x) a = Abs(n) y = Sub(a, n)") == [
        (["Abs", "Add"], ["Neg", "Abs", "Sub"], ("x",), ("a", "y"))
    ]


def test_attributes_count():
    assert diff("y = Softmax<axis=0>(x)", "y = Softmax<axis=1>(x)") == [(["Softmax"], ["Softmax"], ("x",), ("y",))]


def test_reading_another_equal_value():
    assert diff("a = Identity(x) y = Add(a, a)", "a = Identity(x) y = Add(a, x)") == [
        (["Add"], ["Add"], ("a", "x"), ("y",))
    ]


def test_a_value_may_become_a_constant_and_a_constant_may_change():
    assert diff("a = Neg(w) y = Add(x, a)", "y = Add(x, a)", a=-noise(3)) == [(["Neg"], [], (), ("a",))]
    assert diff("y = Add(x, w)", "y = Add(x, w)", w=-noise(3)) == [([], [], (), ("w",))]
