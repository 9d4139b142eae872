"""A rule of your own, tested for soundness and then used."""

import onnx

import eqsat_opt
from eqsat_opt.extend import Op, Term, rule

MODEL = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    growth (float[64,64] a, float[64,64] b) => (float[64,64] y) {
        ea = Exp (a)
        eb = Exp (b)
        y = Mul (ea, eb)
    }
""")


# The function gets the term of each Op, outermost first. It returns the right side, or None where it does not apply.
@rule(Op("Mul", Op("Exp"), Op("Exp")))
def product_of_exps(product: Term, left: Term, right: Term) -> Term | None:
    """Exp(a) * Exp(b) = Exp(a + b)"""
    total = Term("Add", (left.x, right.x), product.dtype, product.shape)
    return left.on(total, shape=product.shape)


print(f"applications replayed and found sound: {eqsat_opt.check_rule(product_of_exps, MODEL)}")
report = eqsat_opt.optimize(MODEL, target="portable", extra_rules=[product_of_exps]).report
print(f"{report.ops_before} -> {report.ops_after}")
