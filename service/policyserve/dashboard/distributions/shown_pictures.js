// The pictures that a query holds: each is a frame of the stored episode, or comes from the user's file.

import { Refusal } from "../common/api.js";
import { h, show, slot } from "../common/dom.js";
import { picturesOf, withPicture } from "../common/pictures.js";
import { card, field, hint, problem } from "../common/widgets.js";

const base64Of = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

class ShownPicture {
  #canvas;
  #source = slot();
  #file;
  #changes = 0;

  /** What a query carries: nested lists, or a file as base64. */
  value = null;

  constructor(picture, onFile) {
    this.picture = picture;
    this.#canvas = h("canvas", { class: "picture", role: "img", "aria-label": picture.name });
    const [kinds, accept] = picture.fitsImageFile
      ? ["a PNG or JPEG file", "image/png,image/jpeg,.json"]
      : ["a JSON file of nested lists", ".json"];
    this.#file = h("input", { type: "file", accept, onchange: () => this.#open(onFile) });
    this.element = h("div", { class: "stack" }, this.#canvas, this.#source, field(`Or ask about ${kinds}`, this.#file));
  }

  #caption(source) {
    show(this.#source, hint(`${this.picture.name} (${this.picture.description}): ${source}.`));
  }

  take(lists, source) {
    this.#changes += 1;
    this.#file.value = "";
    this.picture.paint(this.#canvas, lists);
    this.value = lists;
    this.#caption(source);
  }

  /** Gives the value for the query, and a function that paints it. */
  async #read(file) {
    if (file.name.toLowerCase().endsWith(".json")) {
      const lists = JSON.parse(await file.text());
      if (!Array.isArray(lists) || !lists.flat(2).length) throw new TypeError("no nested lists");
      return [lists, () => this.picture.paint(this.#canvas, lists)];
    }
    const image = await createImageBitmap(file);
    const { width, height } = image;
    const paint = () => Object.assign(this.#canvas, { width, height }).getContext("2d").drawImage(image, 0, 0);
    return [await base64Of(file), paint];
  }

  async #open(onFile) {
    const [file] = this.#file.files;
    if (!file) return;
    const change = ++this.#changes;
    const [value, paint] = await this.#read(file).catch(() => []);
    if (change !== this.#changes) return;
    if (!paint) {
      const refusal = new Refusal(`${file.name} could not be read as a picture, so the query still holds this one.`);
      return show(this.#source, problem(refusal));
    }
    paint();
    this.value = value;
    this.#caption(`the file ${file.name}`);
    onFile();
  }
}

export class ShownPictures {
  #space;
  #shown;

  constructor(space, onFile) {
    this.#space = space;
    this.#shown = picturesOf(space).map((picture) => new ShownPicture(picture, onFile));
    const elements = this.#shown.map(({ element }) => element);
    this.element = elements.length > 0 && card("What the policy sees", [], elements);
  }

  /** `source` says in words where the observation is from. */
  take(observation, source) {
    for (const each of this.#shown) each.take(each.picture.within(observation), source);
  }

  areThoseOf(observation) {
    return this.#shown.every(({ picture, value }) => String(picture.within(observation)) === String(value));
  }

  /** The whole observation, from what was typed for the rest of it. */
  complete(rest) {
    const put = (whole, { picture, value }) => withPicture(this.#space, whole, picture.path, value);
    return this.#shown.reduce(put, rest);
  }
}
