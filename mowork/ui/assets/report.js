import { answerClick } from "./clicks.js";
import { unpack } from "../viewer/js/dom.js";
import { mountOffline } from "../viewer/js/offline.js";

const { keys, steps, colours, colourBy, states, fragments } = await unpack(
  document.getElementById("contents").textContent,
);
const switches = [...document.querySelectorAll(".mw-switch input")];
const host = document.getElementById("viewer");
const panel = (name) => document.querySelector(`[data-panel="${name}"]`);
const joined = (indices) => indices.map((index) => fragments[index]).join("");
let current = 0;
let tensor = null;
let colour = colourBy;

document.body.classList.add("mw-scripted");
const viewer = await mountOffline(host, document.getElementById("graphs").textContent, {
  state: wholeGraph(),
  onSelect: ({ after, before }) => showTensor(after, before),
});
showTimeline();

/**
 * With neither name, the panel stays as it is.
 * @param {string | null | undefined} name Of a tensor after. Only such tensors are held.
 * @param {string | null} [earlier] Its name before.
 */
function showTensor(name, earlier) {
  if (!name && !earlier) return;
  tensor = name;
  const kept = new Map(states[current].tensors).get(name);
  if (kept) panel("tensor").innerHTML = joined(kept);
  else panel("tensor").textContent = `This report does not hold the values of ${name ?? earlier}.`;
}

/** @returns {number} The whole recipe's graph in the chosen colours. Measures' graphs come last of all. */
function wholeGraph() {
  const index = colours.findIndex(([name]) => name === colour);
  return index && keys.length + steps.length + index - 1;
}

/** @param {boolean} isWhole Whether the whole recipe is on show. Only that is held in every colouring. */
function showColours(isWhole) {
  viewer.setColours(isWhole ? colours : [], colour, (name) => {
    colour = name;
    viewer.show(wholeGraph());
  });
}

/** Only the whole recipe has one. Its steps' graphs follow those of the states. */
function showTimeline() {
  viewer.setSteps(current ? [] : steps, (step) => {
    showColours(step === null);
    viewer.show(step === null ? wholeGraph() : keys.length + step);
  });
  showColours(!current);
}

/** @param {number} flipped The index of the switch that the reader flipped. */
function follow(flipped) {
  const key = () => switches.map((box) => Number(box.checked)).join("");
  if (!keys.includes(key())) {
    const count = flipped + Number(switches[flipped].checked);
    switches.forEach((box, index) => (box.checked = index < count));
  }
  current = keys.indexOf(key());
  for (const [name, indices] of states[current].panels) panel(name).innerHTML = joined(indices);
  if (new Map(states[current].tensors).has(tensor)) showTensor(tensor);
  document.querySelector(".mw-variation").hidden = !current;
  showTimeline();
  viewer.show(current || wholeGraph());
}

switches.forEach((box, index) => box.addEventListener("change", () => follow(index)));

document.addEventListener("click", (event) =>
  answerClick(event, (action, [subject]) => {
    if (action === "tensor") showTensor(subject);
    else viewer.reveal([subject].flat());
    (action === "tensor" ? panel("tensor") : host).scrollIntoView({ block: "nearest" });
  }),
);

// Paper shows the author's recipe, as its picture does, and all that is folded away.
addEventListener("beforeprint", () => {
  for (const box of switches) box.checked = true;
  if (current) follow(0);
  for (const details of document.querySelectorAll("main details:not(.mw-viewer *)")) details.open = true;
});
