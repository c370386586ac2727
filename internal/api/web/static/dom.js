// Elements are built here, and a string only ever becomes a text node.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} id
 */
export function find(tag, id) {
  const found = document.getElementById(id);
  if (found?.localName !== tag) throw new Error(`The page has no <${tag} id="${id}">.`);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (found);
}

/**
 * @param {() => void} onClick
 * @param {...(Node | string)} children
 */
export function button(onClick, ...children) {
  return Object.assign(element("button", "", ...children), { type: "button", onclick: onClick });
}

/** @param {string} name of a symbol in index.html */
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

/**
 * Leaves unchanged text alone, which keeps a selection and spares a screen reader.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * @param {HTMLElement} badge
 * @param {string} status
 */
export function setStatus(badge, status) {
  badge.dataset.status = status;
  setText(badge, status === "ok" ? "Done" : status.charAt(0).toUpperCase() + status.slice(1));
  return badge;
}

/**
 * Makes nodes the children of parent, without moving the one that has the focus.
 * @param {Element} parent
 * @param {Element[]} nodes
 */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node.parentNode === parent && (node === next || node.contains(document.activeElement))) {
      next = node.nextElementSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}
