"""Turn a recording of speech into text, with Whisper-tiny as Hugging Face's optimum exports it.

The decoder is one file with a branch for its first step, which starts from an empty cache. `scripts/setup transcribe`
installs what the export and the tokenizer need. The folder keeps the ONNX files and the packages.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import tnncc

FILES = {"encoder": "encoder_model.onnx", "decoder": "decoder_model_merged.onnx"}
RATE = 16_000
WINDOW = 30 * RATE  # the samples that the encoder takes at a time


def decode(encoder, decoder, features, prompt, settings):
    """Greedy decoding. The two sessions may be tnncc's or ONNX Runtime's."""
    (states,) = encoder.run(None, {"input_features": features})
    caches = [x for x in decoder.get_inputs() if x.name.startswith("past_key_values")]
    cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in caches}
    names = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    tokens, new = [], prompt
    while len(prompt) + len(tokens) < settings["max_length"]:
        step = {"input_ids": np.array([new]), "use_cache_branch": np.array([bool(tokens)])}
        logits, *present = decoder.run(names, {"encoder_hidden_states": states, **step, **cache})
        # Only the first step computes the keys and values of the encoder's states.
        cache |= {name: x for name, x in zip(cache, present) if ".decoder." in name or not tokens}
        scores = logits[0, -1]
        scores[settings["suppress_tokens"]] = -np.inf
        new = [int(scores.argmax())]
        if new == [settings["eos_token_id"]]:
            break
        tokens += new
    return tokens


def read_speech(path):
    import soundfile
    import soxr

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def sessions(folder, uses_onnx_runtime):
    if uses_onnx_runtime:
        import onnxruntime

        return [onnxruntime.InferenceSession(folder / file) for file in FILES.values()]
    print("Compiling the encoder and the decoder", file=sys.stderr)
    packages = [tnncc.compile(folder / file, folder / name) for name, file in FILES.items()]
    return [tnncc.load_package(package).InferenceSession() for package in packages]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path, help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument("--language", default="en", help="the code of the language that is spoken (default: en)")
    parser.add_argument("--folder", type=Path, default=Path("build/transcribe"), help="default: build/transcribe")
    parser.add_argument("--onnx-runtime", action="store_true", help="run on that engine, to compare")
    arguments = parser.parse_args()
    try:
        speech = read_speech(arguments.recording)
    except RuntimeError as error:
        parser.error(f"cannot read {arguments.recording}: {error}")

    folder = arguments.folder
    if not (folder / FILES["decoder"]).exists():
        from optimum.exporters.onnx import main_export

        print("Fetching and exporting Whisper-tiny", file=sys.stderr)
        main_export("openai/whisper-tiny", folder, task="automatic-speech-recognition-with-past", do_validation=False)
    settings = json.loads((folder / "generation_config.json").read_text())
    if not (language := settings["lang_to_id"].get(f"<|{arguments.language}|>")):
        parser.error(f"Whisper has no language with the code '{arguments.language}'")
    task = settings["task_to_id"]["transcribe"]
    prompt = [settings["decoder_start_token_id"], language, task, settings["no_timestamps_token_id"]]

    from transformers import WhisperProcessor

    processor = WhisperProcessor.from_pretrained(folder)
    encoder, decoder = sessions(folder, arguments.onnx_runtime)
    for start in range(0, len(speech), WINDOW):
        features = processor(speech[start : start + WINDOW], sampling_rate=RATE, return_tensors="np").input_features
        print(processor.decode(decode(encoder, decoder, features, prompt, settings), skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
