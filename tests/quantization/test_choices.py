"""Accuracy is judged before a choice. Rows that change places after it are no error."""

import json

import numpy as np
import pytest

import tnncc
from harness import cli
from nets import Net
from tnncc import driver
from tnncc.formats.composites import indexing
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.passes import mixed_precision
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.metrics import output_sqnr
from tnncc.quantization.diagnosis.self_check import check_against_float
from tnncc.quantization.mixed_precision import noise_model
from tnncc.quantization.scheme import Scheme
from tnncc.runtime.package import read_manifest

ROWS = 600


def best(net, scores, boxes):
    return indexing.top_k(net, scores, 300, 0, largest=True)[1]


def survivors(net, scores, boxes):
    operands = ops.reshape(net, boxes, (1, ROWS, 1, 4)), ops.reshape(net, scores, (1, ROWS, 1))
    return ops.reshape(net, net(ops.Detect(300, -9.0, 0.9, background=-1), *operands), (300, 7))


def survivors_as_onnx_lists_them(net, scores, boxes):
    operands = ops.reshape(net, boxes, (1, ROWS, 4)), ops.reshape(net, scores, (1, 1, ROWS))
    rows = ops.counted(net, ops.Suppress(300), *operands, net.constant(np.int64(300)), net.constant(np.float32(0.9)))
    return net(ops.Gather(), boxes, net(ops.Gather(1), rows, np.int64(2)))


CHOICES = {
    "onnx_nms": survivors_as_onnx_lists_them,
    "top_k": lambda net, scores, boxes: net(ops.Gather(), boxes, best(net, scores, boxes)),
    "nms": survivors,
    "two_stages": lambda net, scores, boxes: net.conv(net(ops.Gather(), boxes, best(net, scores, boxes)), 3),
}


def detector(choose):
    net = Net(0)
    features = net(ops.Relu(), net.conv(net.tensor(ROWS, 16), 16))
    scores, boxes = ops.reshape(net, net.conv(features, 1), [ROWS]), net.conv(features, 4)
    return driver.simplified(net.finish(choose(net, scores, boxes))[0])


def samples_of(graph):
    return [random_inputs(graph, seed) for seed in range(8)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("choice", CHOICES)
def test_a_good_model_is_not_called_noise(choice):
    graph = detector(CHOICES[choice])
    samples = samples_of(graph)
    int8 = driver.quantized(graph, Scheme(may_promote=False), driver.interpreted_observer(samples))
    results = [[interpret(each, x) for x in samples[:2]] for each in (int8, graph)]
    assert output_sqnr(*results)["y0"] < 15 < 30 < Judge(graph).compare(int8, samples[:2])["y0"]
    check_against_float(graph, int8, lambda count: samples[:count])


@pytest.mark.parametrize(
    "choose", [lambda net, x: net(ops.ArgReduce("max", 1), x), lambda net, x: net(ops.Less(), x, 0.0)]
)
def test_a_class_or_a_mask_is_judged_by_its_scores(choose):
    net = Net(0)
    scores = net.conv(net.tensor(1, 4, 5, 5), 3)
    assert Judge(net.finish(choose(net, scores))[0]).moved_outputs() == {"y0": [scores.name]}


def test_16_bit_values_are_chosen_as_if_what_enters_a_choice_were_the_output(monkeypatch):
    graph, noises = detector(CHOICES["top_k"]), []

    def predict_noises(*arguments):
        predicted = noise_model.predict_noises(*arguments)
        noises.append({conv.name: noise.in_bytes for conv, noise in predicted.weights.items()})
        return predicted

    monkeypatch.setattr(mixed_precision, "predict_noises", predict_noises)
    for each in (graph, detector(lambda net, scores, boxes: [scores, boxes])):
        driver.quantized(each, Scheme(), driver.interpreted_observer(samples_of(graph)))
    assert len(noises[0]) == 3 and noises[0] == pytest.approx(noises[1], rel=0.05)


def test_a_bad_layer_after_a_choice_still_counts():
    graph = detector(CHOICES["two_stages"])
    broken = graph.copy()
    last = broken.outputs["y0"]
    broken.set_operands(last, [last.operands[0], last.operands[1], Builder(broken).constant(np.float32([9, 9, 9]))])
    assert Judge(graph).compare(broken, samples_of(graph)[:1])["y0"] < 0


def test_check_and_a_budget_judge_there_too_and_a_log_gets_a_line_for_each_stage(tmp_path):
    graph = detector(CHOICES["top_k"])
    path, *_ = tnncc.save(graph, tmp_path / "m.tnnir")
    (tmp_path / "samples").mkdir()
    for index, sample in enumerate(samples_of(graph)):
        np.savez(tmp_path / f"samples/{index}.npz", **sample)
    report = json.loads(cli("check", path, "--int8", tmp_path / "samples", "--json").stdout)
    assert report["passed"] and len(report["int8"]["judged_before"]["y0"]) == 2
    log = cli("compile", path, "--int8", tmp_path / "samples", "--min-sqnr", 25, "-o", tmp_path / "net").stderr
    assert "warning" not in log and "Calibrating ..." in log and "Compiling kernels ..." in log
    assert "i8" in {step["dtype"].replace("u", "i") for step in read_manifest(tmp_path / "net")["variants"][0]["steps"]}
