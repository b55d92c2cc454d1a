/** The tab's own storage. A browser that blocks it still works, until a reload. */
export function storage(): Storage | undefined {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}
