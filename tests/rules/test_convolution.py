from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "patches-are-linear",
        "float[1,4,4,4] x, float[3,4,2,2] w",
        fires="a = Conv<strides=[2,2]>(x, w); y = Transpose<perm=[0,2,3,1]>(a)",
        stays="a = Conv(x, w); y = Transpose<perm=[0,2,3,1]>(a)",
    ),
    *rule_cases(
        "linear-is-conv",
        "float[1,4,4,4] x, float[4,3] w",
        fires="a = Transpose<perm=[0,2,3,1]>(x); y = MatMul(a, w)",
        stays="a = Transpose<perm=[0,2,1,3]>(x); y = MatMul(a, w)",
    ),
    *rule_cases(
        "rows-are-pixels",
        "float[N,5,4] x, float[4,3] w, float[4,3] z, float[N,H,5,4] groups, float[N,H,4] points",
        fires=["y = MatMul(x, w)", "y = MatMul(groups, w)"],
        stays=["y = MatMul(x, z)", "y = MatMul(points, w)"],
    ),
    *rule_cases(
        "sum-of-kernels",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb, float[4,4,1,1] w1, float[4,1,1,1] wd",
        fires=[
            "a = Conv<pads=[1,1,1,1]>(x, w, wb); b = Conv(x, w1); y = Add(a, b)",
            "a = Conv<group=4>(x, wd, wb); b = Conv<group=4>(x, wd); y = Add(a, b)",
        ],
        stays="a = Conv<pads=[1,1,1,1]>(x, w); b = Conv<group=4>(x, wd); y = Add(a, b)",
    ),
    *rule_cases(
        "stride-into-conv",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires="a = Slice(x, [1], [4], [2], [2]); y = Conv<pads=[1,1,1,1]>(a, w)",
        stays="a = Slice(x, [0], [2], [2]); y = Conv<pads=[1,1,1,1]>(a, w)",
    ),
    *rule_cases(
        "space-to-depth-into-conv",
        "float[1,2,8,8] x, float[3,8,3,3] w",
        fires="a = SpaceToDepth<blocksize=2>(x); y = Conv<pads=[1,1,1,1]>(a, w)",
        stays="a = Reshape(x, [1,8,4,4]); y = Conv<pads=[1,1,1,1]>(a, w)",
    ),
    *rule_cases(
        "resize-modes-coincide",
        "float[1,4,4,4] x",
        fires="y = Resize(x, , [1.0,1.0,2.0,2.0])",
        stays=[
            "y = Resize(x, , [1.0,1.0,1.5,2.0])",
            'y = Resize<coordinate_transformation_mode="align_corners">(x, , [1.0,1.0,3.0,3.0])',
        ],
    ),
    *rule_cases(
        "upsample-into-conv",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires="a = Resize(x, , [1.0,1.0,2.0,2.0]); y = Conv<pads=[1,1,1,1]>(a, w, wb)",
        stays='a = Resize<nearest_mode="floor">(x, , [1.0,1.0,2.0,2.0]); y = Conv<pads=[1,1,1,1]>(a, w)',
    ),
    *rule_cases(
        "transposed-conv-by-phases",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb, float[4,2,4,4] w4",
        fires=["y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w4)", "y = ConvTranspose<strides=[2,3]>(x, w, wb)"],
        stays="y = ConvTranspose<strides=[2,2], dilations=[2,2]>(x, w)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
