// Runs an npm package for `node.py`:  node node_runner.mjs FOLDER OPTIONS
//
// Each message, in either direction, is the length of some JSON, that JSON, and the bytes of the tensors that it lists.

import { readSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { setFlagsFromString } from "node:v8";

const [folder, options] = [process.argv[2], JSON.parse(process.argv[3])];

function fill(bytes) {
  for (let filled = 0; filled < bytes.length;) {
    const count = readSync(0, bytes, filled, bytes.length - filled);
    if (!count) process.exit(); // Python is done
    filled += count;
  }
  return bytes;
}

function receive() {
  const length = new Uint32Array(fill(new Uint8Array(4)).buffer)[0];
  return JSON.parse(fill(Buffer.alloc(length)));
}

function send(message, arrays = []) {
  const text = Buffer.from(JSON.stringify(message));
  const parts = [
    new Uint8Array(Uint32Array.of(text.length).buffer),
    text,
    ...arrays.map((data) => new Uint8Array(data.buffer)),
  ];
  return new Promise((resolve) => process.stdout.write(Buffer.concat(parts), resolve));
}

const ACTIONS = {
  async run(model, inputs) {
    const byName = await model.run(inputs);
    const outputs = model.outputs.map(({ name }) => byName[name]);
    await send(
      { shapes: outputs.map(({ shape }) => shape) },
      outputs.map(({ data }) => data),
    );
  },
  async profile(model, inputs) {
    await send(await model.profile(inputs));
  },
  async time(model, inputs) {
    const start = performance.now();
    await model.run(inputs);
    await send({ milliseconds: performance.now() - start });
  },
};

async function serve() {
  // Node 20 has relaxed SIMD behind a flag. A package that can do without it runs as it would for a user.
  if (options.needsRelaxed && parseFloat(process.versions.v8) < 11.4) {
    setFlagsFromString("--experimental-wasm-relaxed-simd");
  }
  const { load } = await import(pathToFileURL(join(folder, "index.js")));
  const model = await load({ threads: options.threads ?? undefined });
  await send({ isa: model.isa, threads: model.threads });

  let inputs;
  while (true) {
    const { action, tensors } = receive();
    if (tensors) {
      const tensor = ({ array, shape, bytes }) => ({
        data: new globalThis[array](fill(new Uint8Array(bytes)).buffer),
        shape,
      });
      inputs = Object.fromEntries(tensors.map((each, i) => [model.inputs[i].name, tensor(each)]));
    }
    try {
      await ACTIONS[action](model, inputs);
    } catch (error) {
      await send({ refusal: error.message });
    }
  }
}

await serve().catch((error) => send({ failure: error.message }));
