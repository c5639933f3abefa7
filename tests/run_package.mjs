// Runs an npm package under hostile conditions:  node run_package.mjs PACKAGE FOLDER
//
// FOLDER has inputs.json and a file for each array in it. It gets the same for the outputs, for each of RUNS.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { setFlagsFromString } from "node:v8";

// Threads, and the byte that fills the memory of calls. run_package.py says why there are three.
const RUNS = [
  [1, 0xff],
  [2, 0x7f],
  [1, 0xfe],
];
const POISONED_PAGES = 512;

if (parseFloat(process.versions.v8) < 11.4) setFlagsFromString("--experimental-wasm-relaxed-simd");

let memory;
WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct: (Memory, [limits]) => (memory = new Memory(limits)) });

const [folder, scratch] = process.argv.slice(2);
const { load } = await import(pathToFileURL(join(folder, "index.js")));
const samples = JSON.parse(readFileSync(join(scratch, "inputs.json")));
const tensorOf = ({ file, array, shape }) => ({
  data: new globalThis[array](new Uint8Array(readFileSync(join(scratch, file))).buffer),
  shape,
});

const runs = [];
for (const [run, [threads, poison]] of RUNS.entries()) {
  const model = await load({ threads, seed: 0 });
  const start = memory.grow(POISONED_PAGES) << 16;
  runs.push([]);
  for (const sample of samples) {
    new Uint8Array(memory.buffer, start).fill(poison);
    const outputs = await model.run(Object.fromEntries(sample.map((x, i) => [model.inputs[i].name, tensorOf(x)])));
    for (const { name, type } of model.outputs) {
      const file = `${run}_${runs[run].length}.out`;
      writeFileSync(join(scratch, file), outputs[name].data);
      runs[run].push({ file, type, shape: outputs[name].shape });
    }
  }
  model.dispose();
}
writeFileSync(join(scratch, "outputs.json"), JSON.stringify(runs));
