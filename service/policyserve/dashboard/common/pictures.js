// The parts of an observation that are pictures: finding them, and painting them.

const LEAST_SIDE = 8;
const FEWEST_VALUES = 256;
const MOST_TILES = 36;
const BRIGHTEST = 255;

/** Null for a space that is not a picture. It takes in large grids of any numbers, since nobody could type them. */
function layoutOf({ type, shape }) {
  if (type !== "box" || shape.length < 2 || shape.length > 3) return null;
  const first = shape.length === 3 && shape[0] < shape[2];
  const [height, width, channels = 1] = first ? [shape[1], shape[2], shape[0]] : shape;
  const large = Math.min(height, width) >= LEAST_SIDE && height * width * channels >= FEWEST_VALUES;
  return large ? { height, width, channels, first } : null;
}

export const isPicture = (space) => layoutOf(space) !== null;

const extremes = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];

/** Null where the bounds are missing, or so far apart that they would paint every frame in one shade. */
function shadesOf({ low, high }) {
  const bounds = [low, high].flat(Infinity);
  if (bounds.includes(null)) return null;
  const [least, most] = extremes(bounds);
  return most - least <= BRIGHTEST ? [least, most] : null;
}

class Picture {
  #layout;
  #shades;

  constructor(space, path) {
    this.#layout = layoutOf(space);
    this.#shades = shadesOf(space);
    this.path = path;
    this.name = ["observation", ...path].join(".");
    this.fitsImageFile = space.dtype === "uint8" && [1, 3, 4].includes(this.#layout.channels);
  }

  get description() {
    const { width, height, channels } = this.#layout;
    const shown = channels > MOST_TILES ? `the first ${MOST_TILES} of ${channels}` : channels;
    const kind = { 1: "grey", 3: "colour" }[channels] ?? `${shown} channels side by side`;
    return `${width} wide, ${height} high, ${kind}`;
  }

  /** Its nested lists within a whole observation. */
  within(observation) {
    return this.path.reduce((part, key) => part[key], observation);
  }

  /** Three channels are colours. Any other number may be stacked frames or kinds of object, so each gets a tile. */
  paint(canvas, lists) {
    const { width, height, channels, first } = this.#layout;
    const values = lists.flat(2);
    const [dark, bright] = this.#shades ?? extremes(values);
    const shade = (channel, pixel) =>
      (BRIGHTEST * (values[first ? channel * width * height + pixel : pixel * channels + channel] - dark)) /
      (bright - dark);
    const tiles = channels === 3 ? 1 : Math.min(channels, MOST_TILES);
    const across = Math.ceil(tiles / Math.floor(Math.sqrt(tiles)));
    const gap = Math.ceil(width / 32);
    canvas.width = across * (width + gap) - gap;
    canvas.height = Math.ceil(tiles / across) * (height + gap) - gap;
    for (let tile = 0; tile < tiles; tile += 1) {
      const image = new ImageData(width, height);
      for (let pixel = 0; pixel < width * height; pixel += 1) {
        const colour = [0, 1, 2].map((part) => shade(channels === 3 ? part : tile, pixel));
        image.data.set([...colour, BRIGHTEST], 4 * pixel);
      }
      const [left, top] = [(tile % across) * (width + gap), Math.floor(tile / across) * (height + gap)];
      canvas.getContext("2d").putImageData(image, left, top);
    }
  }
}

export function picturesOf(space, path = []) {
  if (!space.spaces) return isPicture(space) ? [new Picture(space, path)] : [];
  return Object.entries(space.spaces).flatMap(([key, part]) => picturesOf(part, [...path, key]));
}

export const onlyPictures = (space) =>
  space.spaces ? Object.values(space.spaces).every(onlyPictures) : isPicture(space);

/** What is left to type. As JSON, a Dict loses its pictures' keys, and a Tuple has null in their places. */
export function withoutPictures(space, value) {
  if (onlyPictures(space)) return undefined;
  if (!space.spaces) return value;
  const parts = Object.entries(space.spaces).map(([key, part]) => [key, withoutPictures(part, value[key])]);
  return space.type === "dict" ? Object.fromEntries(parts) : parts.map(([, part]) => part);
}

/** Puts a picture back, at a path into the space. Whatever else is wrong with `rest` is for the API to say. */
export function withPicture(space, rest, [key, ...deeper], picture) {
  if (key === undefined) return picture;
  const whole = Object.assign(space.type === "dict" ? {} : [], rest);
  return Object.assign(whole, { [key]: withPicture(space.spaces[key], whole[key], deeper, picture) });
}
