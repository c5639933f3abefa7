// A model's inputs and outputs: how they are described, and how a caller's are checked.

import { bytesOf } from "./download.js";

// JavaScript's arrays for each type. Float16Array is new, so halves may also come as their bits, and go out as those.
export const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  bool: Uint8Array,
};
const ALSO_TAKEN = { float16: "Float16Array", uint8: "Uint8ClampedArray" };

export const sizeOf = (shape) => shape.reduce((size, extent) => size * extent, 1);
export const quoted = (name) => JSON.stringify(name);
export const listed = (items) => `[${items.join(", ")}]`;

/** By its tag, since `instanceof` fails for an array from another frame. */
export const kindOf = (value) => Object.prototype.toString.call(value).slice("[object ".length, -1);

export function describe({ name, type, bounds }) {
  return `${quoted(name)}: ${type}${listed(bounds.map(([least, most]) => (least === most ? least : `${least}..${most}`)))}`;
}

/** The `bytes` and the `shape` of each of `tensors`, from an object that has them by name. */
export function checkedInputs(given, tensors) {
  const names = tensors.map(({ name }) => name);
  if (kindOf(given) !== "Object") {
    throw new TypeError(`the inputs must be an object with the keys ${quoted(names)}, not ${kindOf(given)}`);
  }
  const keys = Object.keys(given);
  if (keys.length !== names.length || !names.every((name) => keys.includes(name))) {
    throw new Error(`the model takes the inputs ${quoted(names)}, but got ${quoted(keys)}`);
  }
  return tensors.map((tensor) => checkedInput(given[tensor.name], tensor));
}

function checkedInput(given, tensor) {
  const { data, shape } = given ?? {};
  const title = `input ${quoted(tensor.name)}`;
  const wanted = ARRAYS[tensor.type].name;
  if (data === undefined) throw new TypeError(`${title} must be given as { data, shape }, not as ${kindOf(given)}`);
  if (![wanted, ALSO_TAKEN[tensor.type]].includes(kindOf(data))) {
    throw new TypeError(`${title} has the type ${tensor.type}, so its data must be ${wanted}, not ${kindOf(data)}`);
  }
  if (!Array.isArray(shape) || !shape.every((extent) => Number.isSafeInteger(extent) && extent >= 0)) {
    throw new TypeError(`the shape of ${title} must be an array of whole numbers, such as ${listed(tensor.shape)}`);
  }
  if (data.length !== sizeOf(shape)) {
    throw new Error(
      `${title} has shape ${listed(shape)}, which takes ${sizeOf(shape)} elements, but its data has ${data.length}`,
    );
  }
  if (tensor.type === "bool" && data.some((value) => value > 1)) {
    throw new Error(`${title} is of bool, so it may hold only 0 and 1`);
  }
  return { bytes: bytesOf(data), shape: [...shape] };
}
