// Callers' pictures: their checks, the input shape that they get, and the way back. `image.py` has the same rules.

import { bytesOf } from "./download.js";
import { describe, kindOf, listed } from "./tensors.js";

const KERNEL_TYPES = ["float32", "int8", "uint8"];
const UNLIMITED = 1 << 19; // a size that was given no range ends a little above this
const LONGEST_SIDE = 1280; // of a picture, for such a model

const clamp = (x, least, most) => Math.min(Math.max(x, least), most);
const sidesOf = ([left, top, right, bottom]) => [bottom - top, right - left];

/** The index of the input that is made from frames. */
export function pictureInput({ inputs, picture }) {
  if (picture === null) {
    throw new Error(`runImage needs a model with one picture input, not ${inputs.map(describe).join(", ")}`);
  }
  if (!KERNEL_TYPES.includes(inputs[picture].type)) {
    throw new Error(`runImage needs a picture input of float32 or of bytes, not ${describe(inputs[picture])}: use run`);
  }
  return picture;
}

export function checkedImage(image) {
  const { data, width, height } = image ?? {};
  if (!["Uint8ClampedArray", "Uint8Array"].includes(kindOf(data))) {
    throw new TypeError(
      `a picture must be an ImageData of bytes, as getImageData gives it, not ${kindOf(data ?? image)}`,
    );
  }
  if (![width, height].every((side) => Number.isInteger(side) && side > 0) || data.length !== 4 * width * height) {
    throw new Error(`a picture of ${width}x${height} in RGBA cannot have ${data.length} bytes`);
  }
  return { bytes: bytesOf(data), width, height };
}

/** A frame is a region of one of the images. One image or region goes with each of several of the other. */
export function framesOf(images, regions, rotation) {
  if (![0, 90, 180, 270].includes(rotation)) {
    throw new Error(`rotation is in degrees clockwise, and must be 0, 90, 180 or 270, not ${rotation}`);
  }
  const turns = rotation / 90;
  const parts = typeof regions?.[0] === "object" ? regions : [regions];
  const count = Math.max(images.length, parts.length);
  if (![images.length, parts.length].every((length) => length === 1 || length === count)) {
    throw new Error(`got ${images.length} pictures for ${parts.length} regions`);
  }
  return Array.from({ length: count }, (_, i) => {
    const image = i % images.length;
    const { width, height } = images[image];
    const upright = turns % 2 ? [height, width] : [width, height];
    return { image, turns, region: wholePixels(parts[i % parts.length] ?? [0, 0, ...upright], upright) };
  });
}

/** Those that a region touches. A detector's box may well reach over an edge. */
function wholePixels(region, size) {
  const edges = Array.from(region);
  if (edges.length !== 4 || !edges.every(Number.isFinite)) {
    throw new Error(`a region is four numbers (left, top, right, bottom), not ${region}`);
  }
  const whole = edges.map((edge, i) => clamp(i < 2 ? Math.floor(edge) : Math.ceil(edge), 0, size[i % 2]));
  if (Math.min(...sidesOf(whole)) < 1) {
    throw new Error(`the region ${listed(edges)} has none of the ${size.join("x")} frame`);
  }
  return whole;
}

/** Of the shapes that the picture input may have, the one that suits the frames best. `check` throws for a bad one. */
export function bestFit(variants, frames, resizes, check) {
  const size = [0, 1].map((axis) => Math.max(...frames.map(({ region }) => sidesOf(region)[axis])));
  const fits = [];
  let refusal;
  for (const { inputs, picture, heightAxis } of variants.filter((variant) => variant.picture === variants[0].picture)) {
    const shape = nearestShape(inputs[picture], heightAxis, frames.length, size, resizes);
    const [height, width] = shape.slice(heightAxis);
    try {
      checkFit(frames, shape[0], height, width, resizes);
      check(shape);
      fits.push({ shape, height, width, excess: Math.min(height / size[0], width / size[1]) });
    } catch (error) {
      refusal ??= error;
    }
  }
  if (!fits.length) throw refusal;
  // The smallest that holds the frames, or else the largest.
  const area = ({ height, width }) => height * width;
  const holding = fits.filter(({ excess }) => excess >= 1);
  if (holding.length) return holding.sort((a, b) => a.excess - b.excess || area(a) - area(b))[0];
  return fits.sort((a, b) => b.excess - a.excess || area(a) - area(b))[0];
}

function checkFit(frames, batch, height, width, resizes) {
  for (const { region } of frames) {
    const [down, across] = sidesOf(region);
    if (resizes || (down === height && across === width)) continue;
    throw new Error(
      `the picture is ${across}x${down}, but the model takes ${width}x${height}: resize it first, or compile with --resize`,
    );
  }
  if (frames.length !== batch)
    throw new Error(
      `got ${frames.length} pictures, but the model takes ${batch} at a time: --input-shape gives other batches`,
    );
}

/** A picture that may be resized keeps its size, or else its proportions, as far as the model lets it. */
function nearestShape({ shape, bounds, grains }, heightAxis, batch, size, resizes) {
  const sides = size.map((side, i) => {
    const [least, most] = bounds[heightAxis + i];
    return { side, axis: heightAxis + i, least, most };
  });
  const smallest = Math.max(1, ...sides.map(({ side, least }) => least / side));
  const scale = Math.min(smallest, ...sides.map(({ side, most }) => (most > UNLIMITED ? LONGEST_SIDE : most) / side));
  const result = [clamp(batch, ...bounds[0]), ...shape.slice(1)];
  for (const { side, axis, least, most } of sides) {
    const grain = grains[axis]; // the model is known to take its multiples, unless it is 0
    if (!resizes) {
      result[axis] = clamp(side, least, most);
    } else if (grain) {
      const fewest = Math.max(Math.ceil(least / grain), 1);
      result[axis] = grain * clamp(roundToEven((side * scale) / grain), fewest, Math.floor(most / grain));
    }
  }
  return result;
}

const roundToEven = (x) => (x % 2 === 0.5 ? Math.floor(x) : Math.round(x));

/** A model's outputs by name, which also know where each frame was placed. */
export function withPlacements(outputs, frames) {
  const placements = frames.map(({ region, box }) => ({ region, box }));

  function toFrame(points, index = 0) {
    if (!placements[index]) throw new Error(`there is no frame ${index}, of ${placements.length}`);
    if (points.length % 2 || typeof points[0] === "object") {
      throw new Error("the points must be one flat list: x, y, x, y...");
    }
    const { region, box } = placements[index];
    const moved = (x, axis) =>
      (x - box[axis]) * ((region[axis + 2] - region[axis]) / (box[axis + 2] - box[axis])) + region[axis];
    return Float32Array.from(points, (x, i) => moved(x, i % 2));
  }

  // They are inherited and hidden, so that the object's own keys are just the outputs.
  const hidden = { placements: { value: placements }, toFrame: { value: toFrame } };
  return Object.setPrototypeOf(outputs, Object.create(Object.prototype, hidden));
}
