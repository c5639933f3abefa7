// Makes one call of the core at a time: chooses the variant, moves the tensors, and words the refusals.

import { outOfMemory } from "./engine.js";
import { ARRAYS, describe, listed, quoted, sizeOf } from "./tensors.js";

const TOO_LARGE = -1; // a refusal of the core's own
const OUTGROWN = -2; // the status of a pass that needs more memory

export class Caller {
  #core;
  #memory;
  #threads;
  #seed;
  #calls = 0n;

  constructor(core, memory, threads, variants, seed) {
    this.#core = core;
    this.#memory = memory;
    this.#threads = threads;
    this.#seed = seed;
    this.variants = variants;
  }

  /** The index of the first variant that takes these shapes. It throws if there is none. */
  choose(shapes) {
    return this.#withAnyCapacities(() => this.#choose(shapes));
  }

  /** `picture` is given if one input is made from frames. That input has no bytes, and each frame gets its `box`. */
  async run(inputs, { picture = null, isTimed = false } = {}) {
    const shapes = inputs.map(({ shape }) => shape);
    const index = this.#withAnyCapacities(() => {
      const chosen = this.#choose(shapes);
      this.#layOut(picture);
      return chosen;
    });
    for (const [i, { bytes }] of inputs.entries()) {
      if (bytes) this.#bytes.set(bytes, this.#core.tensor(i));
    }
    if (picture) this.#writeFrames(picture);

    const number = this.#calls++;
    let status;
    while ((status = await this.#threads.call("forward", this.#seed, number, isTimed)) === OUTGROWN) {
      if (this.#core.refusal(index)) {
        throw new Error("there is not enough memory for the lengths that the model computes");
      }
      this.#layOut(picture);
    }
    if (status) throw new Error(this.#cause(index, status, shapes));
    const variant = this.variants[index];
    return { index, outputs: this.#outputs(variant), times: isTimed ? this.#times(variant) : [] };
  }

  stop() {
    this.#threads.stop();
  }

  /** A length that an earlier call computed may not fit in memory beside these shapes, and may not be needed. */
  #withAnyCapacities(plan) {
    try {
      return plan();
    } catch {
      this.#core.forgetCapacities();
      return plan();
    }
  }

  #choose(shapes) {
    const { inputs } = this.variants[0];
    const hasRanks = shapes.every((shape, i) =>
      this.variants.some((variant) => variant.inputs[i].shape.length === shape.length),
    );
    let causes = [];
    if (hasRanks) {
      const words = [...shapes.map((shape) => shape.length), ...shapes.flat()];
      new BigInt64Array(this.#memory.buffer, this.#core.inputShapes(), words.length).set(words.map(BigInt));
      const index = this.#core.choose();
      if (index >= 0) return index;
      causes = this.variants
        .map((_, variant) => this.#cause(variant, this.#core.refusal(variant), shapes))
        .filter(Boolean);
    }
    const given = shapes.map((shape, i) => `${quoted(inputs[i].name)}: ${listed(shape)}`).join(", ");
    const known = this.variants.map((variant) => variant.inputs.map(describe).join(", ")).join(" or ");
    throw new Error(
      causes.join("; or ") || `got ${given}, but the model was compiled for ${known}; --input-shape adds other shapes`,
    );
  }

  /** A view of the memory as it is now. An earlier one does not grow with it. */
  get #bytes() {
    return new Uint8Array(this.#memory.buffer);
  }

  #integers(address, count) {
    return Array.from(new BigInt64Array(this.#memory.buffer, address, count), Number);
  }

  /** It is empty if there is no more to say than that the variant is for other shapes. */
  #cause(index, refusal, shapes) {
    if (refusal === TOO_LARGE) {
      return `inputs of shapes ${shapes.map(listed).join(", ")} need more memory than WebAssembly can address`;
    }
    const { inputs, refusals } = this.variants[index];
    const [blamed, cause] = refusals[refusal - 1];
    const given = [...new Set(blamed)]
      .map((i) => `${quoted(inputs[i].name)} has shape ${listed(shapes[i])}`)
      .join(" and ");
    return given && cause ? `input ${given}, but ${cause}` : cause;
  }

  #layOut(picture) {
    const { frames = [], images = [] } = picture ?? {};
    const pixelBytes = images.reduce((sum, { bytes }) => sum + bytes.length, 0);
    const needed = this.#core.layOut(frames.length, pixelBytes);
    if (needed) throw outOfMemory("these inputs", needed);
  }

  #writeFrames({ input, height, width, images, frames }) {
    const addresses = [this.#core.pixels()];
    for (const [i, { bytes }] of images.entries()) {
      this.#bytes.set(bytes, addresses[i]);
      addresses.push(addresses[i] + bytes.length);
    }
    this.#core.writeFramesTo(input, height, width);
    for (const [i, frame] of frames.entries()) {
      const image = images[frame.image];
      const stored = [addresses[frame.image], image.width, image.height];
      const box = this.#core.placeFrame(i, ...stored, frame.turns, ...frame.region);
      frame.box = this.#integers(box, 4);
    }
  }

  #outputs({ inputs, outputs }) {
    const extents = this.#integers(this.#core.outputShapes(), outputs.flatMap(({ shape }) => shape).length);
    const entries = outputs.map((output, i) => {
      const shape = extents.splice(0, output.shape.length);
      const view = new ARRAYS[output.type](this.#memory.buffer, this.#core.tensor(inputs.length + i), sizeOf(shape));
      return [output.name, { data: view.slice(), shape }];
    });
    return Object.fromEntries(entries);
  }

  #times({ steps }) {
    const words = this.#integers(this.#core.stepTimes(), 2 * steps);
    return Array.from({ length: steps }, (_, step) => ({
      milliseconds: words[2 * step] / 1e6,
      runs: words[2 * step + 1],
    }));
  }
}
