/**
 * The box to hold still when the picture changes: the selected one, else one in sight. Of those in
 * sight, one on the main page is best, because that is where the changes are shown.
 * @param {import("./viewer.js").GraphViewer} viewer Still showing the old picture.
 * @param {import("./viewer.js").Source["ask"]} ask For the new diff.
 * @param {import("./stage.js").Picture} main The new diff's main page.
 * @returns {Promise<{box: import("./stage.js").Box, id: string, page: string} | undefined>} The old box, and its new id and page.
 */
export async function findAnchor(viewer, ask, main) {
  const inSight = viewer.stage.inSight();
  const selected = inSight.filter((box) => box.id === viewer.selection[0]);
  // A node that is removed, or that comes back, is still the same node to the user.
  const twin = (id) => (id.startsWith("old-") ? id.slice(4) : `old-${id}`);
  const candidates = [...selected, ...inSight].flatMap((box) =>
    [box.id, twin(box.id)].map((id) => ({ box, id })),
  );
  const onMain = ({ id }) => main.plan.boxes.some((box) => box.id === id);

  const onlyTheFirst = selected.length || viewer.trail.length > 1;
  const near = (onlyTheFirst ? candidates.slice(0, 2) : candidates).find(onMain);
  if (near) return { ...near, page: "main" };
  const ids = candidates.map(({ id }) => id);
  const pages = await ask("locate", viewer.view, ids);
  const found = candidates.find((candidate) => candidate.id in pages || onMain(candidate));
  return found && { ...found, page: pages[found.id] ?? "main" };
}
