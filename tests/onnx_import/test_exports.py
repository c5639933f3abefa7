"""ONNX as exporters write it, and as people save it."""

import numpy as np
import onnx
import pytest

import tnncc
from harness import assert_same_outputs, cli
from onnx_models import assert_matches_onnx_runtime, compiled_results, ints, noise, write_onnx
from tnncc import driver
from tnncc.ir import ops


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def refusal(path, *flags):
    done = cli("compile", path, *flags, cwd=path.parent, check=False)
    assert done.returncode == 1 and path.name in done.stderr and list(path.parent.iterdir()) == [path]
    return done.stderr


def test_all_unsupported_ops_are_listed_at_once(path):
    write_onnx(path, "(float[2,2] x) => (float y) { [first] d = Det(x)  [second] y = CumProd(d) }")
    error = refusal(path)
    assert all(word in error for word in ("Det", "first", "CumProd", "second"))


def test_every_opset_gives_the_same_result(path):
    def spelled(opset):
        return f"""(float[1,2,5,5] x) => (float[1,2] y) {{
            c = Conv(x, w)
            r = {"Clip<min = -0.5, max = 0.5>(c)" if opset < 11 else "Clip(c, low, high)"}
            a, b = {"Split<axis = 1, split = [2, 1]>(r)" if opset < 13 else "Split<axis = 1>(r, sizes)"}
            m = {"ReduceMean<axes = [2, 3]>(a)" if opset < 18 else "ReduceMean(a, axes)"}
            y = {"Squeeze<axes = [2, 3]>(m)" if opset < 13 else "Squeeze(m, axes)"}
        }}"""

    bounds = {"low": np.array(-0.5, "f4"), "high": np.array(0.5, "f4")}
    weights = {"w": noise(3, 2, 3, 3), "sizes": ints(2, 1), "axes": ints(2, 3), **bounds}
    results = [assert_matches_onnx_runtime(write_onnx(path, spelled(n), n, **weights)) for n in (7, 10, 11, 13, 17, 18)]
    assert len({result["y"].tobytes() for result in results}) == 1


def test_a_focus_layer_and_shape_arithmetic_need_no_simplifier(path):
    starts = {f"start{i}": ints(i // 2, i % 2) for i in range(4)}
    slices = "  ".join(f"s{i} = Slice(x, start{i}, ends, axes, steps)" for i in range(4))
    text = f"""(float[N,3,6,8] x) => (float[N,M] y) {{ {slices}
        c = Concat<axis = 1>(s0, s1, s2, s3)
        shape = Shape(c)  batch = Gather(shape, zero)  first = Unsqueeze(batch, front)
        target = Concat<axis = 0>(first, rest)  y = Reshape(c, target)
    }}"""
    constants = {"ends": ints(2**63 - 1, 2**63 - 1), "axes": ints(2, 3), "steps": ints(2, 2), "rest": ints(-1)}
    write_onnx(path, text, **starts, **constants, zero=np.array(0, np.int64), front=ints(0))
    assert assert_matches_onnx_runtime(path, compiled_results, 0)["y"].shape == (1, 144)


def test_a_channels_last_export_loses_its_inner_transposes(path):
    there, back = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
    text = f"""(float[1,6,6,4] x) => (float[1,6,6,4] y) {{
        a = {there}(x)  b = Conv(a, w)  c = {back}(b)  d = Add(c, bias)  e = Relu(d)
        f = {there}(e)  g = Conv(f, w)  y = {back}(g)
    }}"""
    assert_matches_onnx_runtime(write_onnx(path, text, w=noise(4, 4, 1, 1), bias=noise(4)))
    assert sum(isinstance(node.op, ops.Transpose) for node in driver.simplified(tnncc.load(path))) == 2


def test_ceil_mode_keeps_no_window_that_misses_the_image(path):
    window = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
    text = f"""(float[1,1,5,5] x) => (float[1,1,3,3] largest, float[1,1,3,3] mean) {{
        largest = MaxPool<{window}>(x)  mean = AveragePool<{window}, count_include_pad = 1>(x)
    }}"""
    outputs = tnncc.interpret(tnncc.load(write_onnx(path, text)), {"x": np.full((1, 1, 5, 5), -4, np.float32)})
    assert outputs["largest"][0, 0].tolist() == [[-4] * 3] * 3
    assert outputs["mean"][0, 0].tolist() == [[-1, -2, -2], [-2, -4, -4], [-2, -4, -4]]


@pytest.mark.parametrize(("rule", "second"), [("half_pixel", 0.25), ("asymmetric", 0.5), ("align_corners", 3 / 7)])
def test_each_coordinate_rule(path, rule, second):
    resize = f'Resize<mode = "linear", coordinate_transformation_mode = "{rule}">'
    write_onnx(path, f"(float[1,1,1,4] x) => (float[1,1,1,8] y) {{ y = {resize}(x, , , size) }}", size=ints(1, 1, 1, 8))
    y = tnncc.interpret(tnncc.load(path), {"x": np.arange(4, dtype="f4").reshape(1, 1, 1, 4)})["y"]
    assert y.flat[1] == pytest.approx(second)


@pytest.fixture
def pyramid(path):
    text = """(float[N,2,H,W] x) => (float[N,2,H,W] y) {
        c = Conv<strides = [2, 2]>(x, w)  r = Resize(c, , scales)  [join] y = Add(r, x)
    }"""
    return write_onnx(path, text, w=noise(2, 2, 1, 1), scales=np.float32([1, 1, 2, 2]))


def test_a_dynamic_size_that_a_layer_cannot_take_shows_the_flag_to_add(path):
    write_onnx(path, "(float[N,2,H,W] x) => (float[N,3] y) { f = Flatten(x)  y = MatMul(f, w) }", w=noise(32, 3))
    flag, shape = refusal(path).split()[-2:]
    assert flag == "--input-shape" and "y: float32[1,3]" in cli("show", path, flag, shape).stdout


def test_a_size_that_does_not_fit_names_the_layer_and_both_shapes(pyramid):
    error = refusal(pyramid, "--input-shape", "x:1,2,33,33")
    assert all(word in error for word in ("join", "Add", "34,34", "33,33"))


def test_several_shapes_share_their_weights_and_another_batch_is_refused(pyramid, tmp_path):
    cli("compile", pyramid, "--input-shape", "x:1,2,4,4", "--input-shape", "x:2,2,8,6", cwd=tmp_path)
    model = tnncc.load_package(tmp_path / "m").Model()
    for shape in [(2, 2, 8, 6), (1, 2, 4, 4)]:
        inputs = {"x": noise(*shape)}
        assert_same_outputs(model.run(inputs), tnncc.interpret(tnncc.load(pyramid, input_shapes={"x": shape}), inputs))
    with pytest.raises(ValueError, match="--input-shape"):
        model(noise(3, 2, 4, 4))


def test_inputs_and_outputs_keep_their_names_and_order(path):
    write_onnx(path, "(float[2] z, float[2] a) => (float[2] q, float[2] b) { b = Sub(z, a)  q = Neg(b) }")
    model = driver.native_model(driver.simplified(tnncc.load(path)))
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["z", "a", "q", "b"]
    assert [y.tolist() for y in model([5, 5], [1, 2])] == [[-4, -3], [4, 3]]


def test_an_output_that_is_listed_twice_comes_twice(path):
    text = '(float[2] x) => (float[2] a, float[2] a, float[2] "a.1") { a = Neg(x)  "a.1" = Add(x, x) }'
    model = driver.native_model(driver.simplified(tnncc.load(write_onnx(path, text))))
    assert [y.name for y in model.outputs] == ["a", "a.2", "a.1"]
    assert [y.tolist() for y in model([1, 2])] == [[-1, -2], [-1, -2], [2, 4]]


def test_another_size_for_a_fixed_export_says_to_export_it_as_dynamic(path):
    write_onnx(path, "(float[N,3,4,4] x) => (float[1,3,16] y) { y = Reshape(x, cells) }", cells=ints(1, 3, 16))
    error = refusal(path, "--input-shape", "x:1,3,6,6")
    assert all(word in error for word in ("Reshape", "fixed shape ['N', 3, 4, 4]", "export it with dynamic sizes"))
    assert "fixed shape" not in refusal(path, "--input-shape", "x:2,3,4,4")


def test_a_half_precision_model_keeps_its_types(path):
    write_onnx(
        path, "(float16[1,2,4,4] x) => (float16[1,3,4,4] y) { y = Conv(x, w) }", w=noise(3, 2, 1, 1).astype("f2")
    )
    assert assert_matches_onnx_runtime(path, compiled_results, 1e-3)["y"].dtype == np.float16


@pytest.fixture
def external(tmp_path):
    (tmp_path / "模型 1").mkdir()
    path = tmp_path / "模型 1" / "M.ONNX"
    model = onnx.load(write_onnx(path, "(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=noise(64, 64)))
    onnx.save(model, path, save_as_external_data=True, location="w.bin")
    return path


def test_external_data_is_read_from_beside_the_model(external):
    assert_matches_onnx_runtime(external)
    external.with_name("w.bin").write_bytes(bytes(100))
    with pytest.raises(tnncc.FormatError, match=r"w\.bin"):
        tnncc.load(external)


@pytest.mark.parametrize("location", ["../w.bin", "{folder}/w.bin", "link.bin"])
def test_external_data_cannot_be_outside_the_folder(external, tmp_path, location):
    external.with_name("link.bin").symlink_to(external.with_name("w.bin").rename(tmp_path / "w.bin"))
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(tnncc.FormatError, match="outside"):
        tnncc.load(external)


@pytest.mark.parametrize("location", ["w.bin", "../../blobs/2", "{folder}/blobs/2", "elsewhere.bin"])
def test_external_data_in_hugging_faces_cache(external, tmp_path, location):
    """Both files are links into `blobs`. That opens no other way out of the folder."""
    expected = assert_matches_onnx_runtime(external)
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    (blobs / "1").write_bytes(model.SerializeToString())
    (blobs / "2").write_bytes(external.with_name("w.bin").read_bytes())
    (snapshot / "m.onnx").symlink_to("../../blobs/1")
    (snapshot / "w.bin").symlink_to("../../blobs/2")
    (snapshot / "elsewhere.bin").symlink_to(external.with_name("w.bin"))
    if location == "w.bin":
        assert_same_outputs(assert_matches_onnx_runtime(snapshot / "m.onnx"), expected, 0)
    else:
        with pytest.raises(tnncc.FormatError, match="outside"):
            tnncc.load(snapshot / "m.onnx")
