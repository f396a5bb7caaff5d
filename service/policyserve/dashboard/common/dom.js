// Builds and updates elements. Strings only ever become text nodes, so nothing from a user is read as markup.

const LIVE_PROPERTIES = ["onclick", "onchange", "checked"];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element. The attributes may be left out, and children that are null or false are skipped. */
export function h(tag, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const link = (href, ...content) => h("a", { href }, content);
export const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);

/** A place to `show` things in, which takes no room while it is empty. */
export const slot = () => h("div", { class: "stack" });

/** Sets a container's content but keeps the nodes that stay, so a refresh takes no focus, selection or click away. */
export function show(container, ...children) {
  const fresh = [...h("div", children).childNodes];
  const old = [...container.childNodes];
  fresh.forEach((node, index) => (index < old.length ? update(old[index], node) : container.append(node)));
  for (const node of old.slice(fresh.length)) node.remove();
}

function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) {
    old.replaceWith(fresh);
  } else if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else {
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of LIVE_PROPERTIES) {
      if (name in fresh) old[name] = fresh[name];
    }
    show(old, [...fresh.childNodes]);
  }
}
