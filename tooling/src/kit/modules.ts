// Which parts of pnpm's node_modules a host needs to run the tests and the commands.

import { existsSync, lstatSync, readdirSync, realpathSync } from "node:fs";
import { basename, join, relative, sep } from "node:path";

const STORE = join("node_modules", ".pnpm");

/** Tools that only build, lint or record, by the start of their folder's name in the store. */
const UNNEEDED = [
  "@arethetypeswrong+",
  "@changesets+",
  "@types+",
  "cmake-js@",
  "lightningcss",
  "node-addon-api@",
  "oxlint",
  "playwright",
  "prettier@",
  "publint@",
  "tsup@",
  "turbo@",
  "typescript@",
  `@node-llama-cpp+linux-${process.arch === "x64" ? "arm" : "x64"}`,
];

export interface Modules {
  /** Each package's own folder. Its path holds its version, so its contents never change. */
  readonly packages: string[];
  /** The symbolic links that tie them together. */
  readonly links: string[];
}

/** The entries of a node_modules folder, with scopes opened. */
function entries(root: string, folder: string): string[] {
  if (!existsSync(join(root, folder))) return [];
  return readdirSync(join(root, folder))
    .filter((name) => !name.startsWith("."))
    .flatMap((name) =>
      name.startsWith("@") ? entries(root, join(folder, name)) : join(folder, name),
    );
}

/** Follows the links from each workspace's node_modules. All paths are relative to `root`. */
export function neededModules(root: string, workspaces: readonly string[]): Modules {
  const packages = new Set<string>();
  const links: string[] = [];
  const targetOf = (link: string) => relative(root, realpathSync(join(root, link)));
  const isLink = (path: string) =>
    lstatSync(join(root, path)).isSymbolicLink() && existsSync(join(root, path));

  function follow(folder: string): void {
    for (const link of entries(root, folder).filter(isLink)) {
      const target = targetOf(link);
      const home = target.startsWith(STORE) ? target.split(sep, 3).join(sep) : undefined;
      if (home && UNNEEDED.some((prefix) => basename(home).startsWith(prefix))) continue;
      // Vite only uses esbuild for old plugins, and would bring a second version of it.
      if (folder.startsWith(join(STORE, "vite@")) && basename(link) === "esbuild") continue;
      links.push(link);
      if (!home || packages.has(target)) continue;
      packages.add(target);
      follow(join(home, "node_modules"));
    }
  }

  for (const workspace of workspaces) follow(join(workspace, "node_modules"));
  // Some packages import what they do not declare, and find it among these.
  const hoisted = entries(root, join(STORE, "node_modules")).filter(isLink);
  links.push(...hoisted.filter((link) => packages.has(targetOf(link))));
  return { packages: [...packages].sort(), links };
}
