for (const graph of document.querySelectorAll(".flames")) {
  graph.addEventListener("click", (event) => {
    let frame = event.target.closest("button")?.parentElement;
    if (!frame) return;
    for (const zoomed of graph.querySelectorAll(".zoomed")) zoomed.classList.remove("zoomed");
    for (; frame; frame = frame.parentElement.closest(".frame")) frame.classList.add("zoomed");
  });
}
