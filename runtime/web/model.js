// The class that users call, and its loading. `index.d.ts` describes both.

import { Caller } from "./calls.js";
import { checkWeights, compileKernels, Download } from "./download.js";
import { chooseBuild, instantiate, newMemory, outOfMemory, usableThreads } from "./engine.js";
import { bestFit, checkedImage, framesOf, pictureInput, withPlacements } from "./frames.js";
import { checkedInputs } from "./tensors.js";
import { alone, Team } from "./threads.js";

const USUAL_THREADS = 4; // a phone's other cores are slow, and each worker takes time to start

const abandoned = new FinalizationRegistry((caller) => caller.stop());

/** `description` is what the compiler wrote into `index.js`. */
export async function loadModel(
  description,
  { threads = USUAL_THREADS, seed, isa, weights = description.weights.url, onProgress } = {},
) {
  if (!Number.isInteger(threads) || threads < 1) {
    throw new RangeError(`threads must be a whole number from 1, not ${threads}`);
  }
  if (seed !== undefined && !Number.isInteger(Number(seed))) {
    throw new RangeError(`seed must be a whole number, not ${seed}`);
  }
  const ownSeed = BigInt(seed ?? Math.floor(Math.random() * 2 ** 53));
  const build = await chooseBuild(description.builds, isa);
  const downloads = new AbortController();
  let starting;
  try {
    const kernelsFile = new Download(build.url, build.bytes, downloads.signal);
    const weightsFile = new Download(weights, description.weights.bytes, downloads.signal);
    const module = await compileKernels(kernelsFile);
    const memory = newMemory(build.staticBytes);
    const core = await instantiate(module, memory);

    const count = Math.min(threads, await usableThreads());
    const address = core.reserveWeights(count);
    if (!address) throw outOfMemory("the weights", build.staticBytes + build.expandedBytes + weightsFile.size);
    if (count > 1) starting = Team.start(module, memory, count, core.newStack);
    await weightsFile.into(new Uint8Array(memory.buffer, address, weightsFile.size), onProgress);
    checkWeights(core, weightsFile);

    const team = (await starting) ?? alone(core);
    core.start(team.count);
    await team.call("expand");
    return new Model(description, build, team.count, new Caller(core, memory, team, build.variants, ownSeed));
  } catch (error) {
    downloads.abort();
    starting?.then((team) => team?.stop());
    throw error;
  }
}

class Model {
  #caller;
  #build;
  #resizes;
  #last = null; // settles when the calls so far are over
  #unfinished = 0;

  constructor(description, build, threads, caller) {
    const described = ({ name, type, shape, bounds }) => ({
      name,
      type,
      shape: [...shape],
      bounds: bounds.map((pair) => [...pair]),
    });
    this.inputs = build.variants[0].inputs.map(described);
    this.outputs = build.variants[0].outputs.map(described);
    this.metadata = Object.fromEntries(description.metadata);
    this.isa = build.isa;
    this.threads = threads;
    this.#caller = caller;
    this.#build = build;
    this.#resizes = description.resizes;
    abandoned.register(this, caller, this);
  }

  async run(inputs) {
    const { outputs } = await this.#inTurn(this.#checked(inputs), [], (caller, tensors) => caller.run(tensors));
    return outputs;
  }

  async profile(inputs) {
    const work = (caller, tensors) => caller.run(tensors, { isTimed: true });
    const { index, times } = await this.#inTurn(this.#checked(inputs), [], work);
    return { variant: this.#build.firstVariant + index, steps: times };
  }

  async runImage(pictures, { region, rotation = 0, inputs = {} } = {}) {
    const { variants } = this.#build;
    const place = pictureInput(variants[0]);
    const otherInputs = variants[0].inputs.filter((_, i) => i !== place);
    const given = [pictures].flat().map(checkedImage);
    const frames = framesOf(given, region, rotation);
    return this.#inTurn(checkedInputs(inputs, otherInputs), given, async (caller, others, images) => {
      const tensorsWith = (shape) => [...others.slice(0, place), { shape }, ...others.slice(place)];
      const check = (shape) => caller.choose(tensorsWith(shape).map((tensor) => tensor.shape));
      const { shape, height, width } = bestFit(variants, frames, this.#resizes, check);
      const picture = { input: place, height, width, images, frames };
      const { outputs } = await caller.run(tensorsWith(shape), { picture });
      return withPlacements(outputs, frames);
    });
  }

  dispose() {
    this.#caller?.stop();
    this.#caller = null;
    abandoned.unregister(this);
  }

  #checked(inputs) {
    return checkedInputs(inputs, this.#build.variants[0].inputs);
  }

  /** A call that must wait copies its `bytes` first, since the caller may reuse its arrays at once. */
  #inTurn(tensors, images, work) {
    const start = async (...own) => {
      if (!this.#caller) throw new Error("the model has been disposed of");
      return work(this.#caller, ...own);
    };
    let result;
    if (this.#unfinished++ === 0) {
      result = start(tensors, images);
    } else {
      const copies = [tensors.map(withOwnBytes), images.map(withOwnBytes)];
      result = this.#last.then(() => start(...copies));
    }
    result = result.finally(() => this.#unfinished--);
    this.#last = result.then(ignore, ignore);
    return result;
  }
}

const withOwnBytes = (each) => ({ ...each, bytes: each.bytes.slice() });

function ignore() {}
