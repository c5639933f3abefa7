// The half of web.py that runs in the engine: in Node as a program, or in a page that imports `measure`.

const PAUSE = 60; // milliseconds between turns, in which the last engine's threads stop spinning

const isNode = Boolean(globalThis.process?.versions?.node);
const located = (path) => new URL(path, import.meta.url);
const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];

async function read(path) {
  if (isNode) return new Uint8Array((await import("node:fs")).readFileSync(located(path)));
  return new Uint8Array(await (await fetch(located(path))).arrayBuffer());
}

// Each loads a model, and gives a function from the input's data to that of the first output.
const ENGINES = {
  async tnncc({ folder, input, shape, threads, isa }) {
    const model = await (await import(located(`${folder}/index.js`))).load({ threads, isa: isa ?? undefined });
    if (model.threads !== threads) throw new Error(`tnncc got ${model.threads} threads in place of ${threads}`);
    const run = async (data) => Object.values(await model.run({ [input]: { data, shape } }))[0].data;
    return Object.assign(run, { isa: model.isa });
  },
  async peer({ onnx, input, shape, threads }) {
    const ort = await import(isNode ? "onnxruntime-web" : "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
    Object.assign(ort.env.wasm, { numThreads: threads });
    const loading = isNode ? await read(onnx) : located(onnx).href;
    const session = await ort.InferenceSession.create(loading, { executionProviders: ["wasm"], logSeverityLevel: 3 });
    return async (data) =>
      Object.values(await session.run({ [input]: new ort.Tensor("float32", data, shape) }))[0].data;
  },
};

async function firstResult(task, data) {
  const start = performance.now();
  await (
    await ENGINES[task.engine](task)
  )(data);
  return { milliseconds: performance.now() - start };
}

/** For each engine, the median time in its quickest turn, as compare.py has it. */
async function race(task, data) {
  const entrants = [];
  for (const [name, load] of Object.entries(ENGINES)) entrants.push({ name, run: await load(task), turns: [] });
  for (let round = 0; round < task.rounds; round++) {
    for (const { run, turns } of entrants) {
      await new Promise((resume) => setTimeout(resume, PAUSE));
      await run(data); // wakes its threads and refills the caches
      const times = [];
      for (const first = performance.now(); times.length < 2 || performance.now() - first < 1000 * task.seconds;) {
        const start = performance.now();
        await run(data);
        times.push(performance.now() - start);
      }
      turns.push(median(times));
    }
  }
  const results = {};
  for (const { name, run, turns } of entrants) {
    results[name] = { milliseconds: Math.min(...turns), isa: run.isa, output: [...(await run(data))] };
  }
  return results;
}

export async function measure(task) {
  const data = new Float32Array((await read(task.data)).buffer);
  return task.engine ? firstResult(task, data) : race(task, data);
}

if (isNode) process.stdout.write(JSON.stringify(await measure(JSON.parse(process.argv[2]))), () => process.exit());
