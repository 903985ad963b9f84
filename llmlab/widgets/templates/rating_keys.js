// The body of an event handler: `this` is an element within the widget.
const board = this.closest(".llmlab-rating");
if (!board || board.dataset.keys) return;
board.dataset.keys = "on";
board.tabIndex = 0;
const buttons = {arrowleft: "left", 1: "left", arrowright: "right", 2: "right", arrowdown: "tie", t: "tie", backspace: "undo", u: "undo"};
board.addEventListener("keydown", event => {
  const leaves = ["Tab", "Escape"].includes(event.key) || (event.key === "Enter" && event.shiftKey);
  if (leaves || event.ctrlKey || event.metaKey || event.altKey) return;
  event.stopPropagation(); // to a notebook, 1 makes the cell a heading and X cuts it
  const name = buttons[event.key.toLowerCase()];
  if (!name) return;
  event.preventDefault();
  if (!event.repeat) board.querySelector(".llmlab-rating-" + name).click();
});
let answered;
board.addEventListener("click", event => {
  if (!event.target.closest("button")) return;
  board.focus({preventScroll: true}); // a button that gets disabled would drop the focus
  const shown = board.querySelector(".llmlab-rating-pair");
 // While the kernel is busy, a second click would be a pick between replies that nobody has seen.
  if (shown === answered || event.detail > 1) return event.stopPropagation();
  answered = shown;
  shown.classList.add("llmlab-rating-answered");
}, true);
