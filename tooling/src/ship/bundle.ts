// `pnpm bundle`: installs the packages in bundle/, where bin/moraine.js finds them once the root
// has been installed from git.

import { join } from "node:path";
import { installAll, ROOT } from "./tarballs.ts";

installAll(join(ROOT, "bundle"));
