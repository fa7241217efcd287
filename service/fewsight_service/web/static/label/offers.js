// Which images of the pool to offer for labelling.

export const OFFERED = 25;
const DRAWN = 4;

/** In the order that teaches best, which favours odd images. So a holdout taken from it would misjudge the episode. */
async function mostUseful(workspace, most) {
  return (await workspace.request("GET", ["pool"], { query: { limit: Math.min(most, 1000) } })).images;
}

/** Without their guesses, which would sway the user. */
async function atRandom(workspace, most) {
  const { pool_count: size } = workspace.episode;
  const places = new Set(Array.from({ length: DRAWN }, () => Math.floor(Math.random() * size)));
  const pages = size > most ? [...places].map((cursor) => ({ cursor, limit: 1 })) : [{ limit: Math.min(most, 1000) }];
  const found = await Promise.all(pages.map((query) => workspace.request("GET", ["pool"], { query })));
  const drawn = found.flatMap(({ images }) => images).map((image) => [Math.random(), { ...image, label: null }]);
  return drawn.sort(([one], [other]) => one - other).map(([, image]) => image);
}

/** `skipped` of them will be passed over. */
export async function offers(workspace, role, skipped) {
  if (!workspace.episode.pool_count) return [];
  const images = await (role === "support" ? mostUseful : atRandom)(workspace, OFFERED + skipped);
  return images.map((image) => ({ ...image, role: "pool" }));
}
