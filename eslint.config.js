const javascript = require('@eslint/js');
const globals = require('globals');
const typescript = require('typescript-eslint');

// Imports point one way: each layer may use only the layers listed for it, and the modules directly in lib/.
const layers = {
  binding: [],
  verbs: ['binding'],
  cm: ['binding', 'verbs'],
  capabilities: ['binding', 'verbs', 'cm'],
  net: ['verbs', 'cm', 'capabilities'],
  fabric: ['binding', 'verbs', 'cm', 'capabilities'],
  vm: [],
  cli: ['verbs', 'cm', 'capabilities', 'net', 'fabric', 'vm'],
};

const importRules = Object.entries(layers).map(([layer, allowed]) => {
  const forbidden = Object.keys(layers).filter((other) => other !== layer && !allowed.includes(other));
  const regex = `^(\\.\\./)+(${[...forbidden, 'index'].join('|')})(/|$)`;
  return {
    files: [`lib/${layer}/**`],
    rules: {
      'no-restricted-imports': ['error', { patterns: [{ regex, message: `${layer} must not depend on this.` }] }],
    },
  };
});

module.exports = typescript.config(
  { ignores: ['dist', 'build', 'build-*'] },
  javascript.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['test/**'], languageOptions: { globals: globals.jest } },
  {
    files: ['**/*.{ts,mts}'],
    extends: [typescript.configs.recommended],
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  importRules,
);
