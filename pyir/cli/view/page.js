// Pointing at a node lights up its edges.
for (const node of document.querySelectorAll("[data-node]")) {
  const light = (on) => {
    const id = node.dataset.node;
    for (const edge of node.ownerSVGElement.querySelectorAll(`[data-from="${id}"], [data-to="${id}"]`)) {
      edge.classList.toggle("lit", on);
    }
  };
  node.addEventListener("pointerenter", () => light(true));
  node.addEventListener("pointerleave", () => light(false));
}

// Pointing at a box of a layout lights up all that have its number.
for (const box of document.querySelectorAll("[data-number]")) {
  const light = (on) => {
    for (const like of box.ownerSVGElement.querySelectorAll(`[data-number="${box.dataset.number}"]`)) {
      like.classList.toggle("lit", on);
    }
  };
  box.addEventListener("pointerenter", () => light(true));
  box.addEventListener("pointerleave", () => light(false));
}
