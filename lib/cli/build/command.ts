import type { Command } from 'commander';
import { loadAddon } from '../../binding';
import type { RdmaError } from '../../support';
import { compileAddon } from './compile';
import { checkCompiler, findNodeGyp } from './tools';

/** Throws where a build would not help, as on another system than Linux or without rdma-core. */
function lacksAddon(): boolean {
  try {
    loadAddon();
    return false;
  } catch (error) {
    if ((error as RdmaError).reason === 'noAddon') return true;
    throw error;
  }
}

export function addBuildCommand(program: Command): void {
  program
    .command('build')
    .description('compile the native addon, where no prebuilt binary fits')
    .action(() => {
      if (!lacksAddon()) {
        console.log('The native addon loads, so there is nothing to build.');
        return;
      }
      checkCompiler();
      const binary = compileAddon(findNodeGyp());
      loadAddon();
      console.log(`Built ${binary}`);
    });
}
