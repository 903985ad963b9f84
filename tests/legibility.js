// Each piece of text that is on show in `root`: its size, its colour as [r, g, b, alpha], and the boxes that it fills.
root => {
  const pen = Object.assign(document.createElement("canvas"), {width: 1, height: 1}).getContext("2d");
  const rgba = colour => {
    pen.clearRect(0, 0, 1, 1);
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b, alpha] = pen.getImageData(0, 0, 1, 1).data;
    return [r, g, b, alpha / 255];
  };
  const found = [];
  const add = (text, element, style, boxes) => {
    // WCAG's contrast rule leaves out controls that are disabled, and so does this.
    if (!text.trim() || !element.checkVisibility({visibilityProperty: true}) || element.closest(":disabled")) return;
    if (element.closest(".jp-OutputPrompt, .prompt")) return; // the notebook's own "[1]:"
    const isDrawn = element instanceof SVGElement, colour = rgba(isDrawn ? style.fill : style.color);
    boxes = [...boxes].map(box => [box.left, box.top, box.right, box.bottom]);
    for (let above = element; above; above = above.parentElement) {
      const {opacity, overflow} = getComputedStyle(above), edge = above.getBoundingClientRect();
      colour[3] *= opacity;
      if (overflow != "visible" && root.contains(above)) boxes = boxes.map(([left, top, right, bottom]) => [
        Math.max(left, edge.left), Math.max(top, edge.top), Math.min(right, edge.right), Math.min(bottom, edge.bottom),
      ]);
    }
    const size = parseFloat(style.fontSize) * (isDrawn ? element.getScreenCTM().a : 1);
    found.push({text: text.trim(), size, colour, boxes: boxes.filter(box => box[2] - box[0] > 2 && box[3] - box[1] > 4)});
  };
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = document.createRange();
  for (let node; node = walker.nextNode();) {
    if (node.parentElement.closest("details:not([open])") && !node.parentElement.closest("summary")) continue;
    range.selectNodeContents(node);
    add(node.data, node.parentElement, getComputedStyle(node.parentElement), range.getClientRects());
  }
  for (const box of root.querySelectorAll("input[type=text], input[type=number], textarea, select")) {
    const {left, top, right, bottom} = box.getBoundingClientRect(), typed = box.selectedOptions?.[0]?.text ?? box.value;
    const inside = {left: left + 4, top: top + 3, right: right - 20, bottom: bottom - 3};
    add(typed || box.placeholder || "", box, getComputedStyle(box, typed ? null : "::placeholder"), [inside]);
  }
  return found.filter(piece => piece.boxes.length);
}
