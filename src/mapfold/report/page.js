// What every page's script starts with.

const DATA = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

// Replace an element's children. Strings and numbers become text, arrays are spread, null and false are left out.
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

// `style` is an object of CSS properties, and `onclick` and its like are listeners.
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name === "style") for (const property in value) element.style.setProperty(property, value[property]);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (title, ...children) => h("section", { class: "card" }, h("h2", null, title), children);
const stat = (label, value, note) =>
  h("div", { class: "stat" }, h("span", null, label), h("b", null, value), note && h("small", null, note));
const badge = (text, tone) => h("span", { class: `badge ${tone ?? ""}` }, text);
const swatch = (colour, text) => h("span", null, h("i", { style: { background: colour } }), text);
const meter = (fraction, colour) =>
  h("div", { class: "meter" }, h("i", { style: { width: `${100 * fraction}%`, background: colour } }));
const series = (number) => `var(--series-${number % 6})`;

// A "themechange" event on the window tells a canvas to paint itself again.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => dispatchEvent(new Event("themechange")));
document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement.style;
  const dark = root.colorScheme ? root.colorScheme === "dark" : prefersDark.matches;
  root.colorScheme = dark ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
});
