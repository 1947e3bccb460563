const javascript = require('@eslint/js');
const globals = require('globals');
const typescript = require('typescript-eslint');
const imports = require('./scripts/import-rules');

// Which of the folders beside it each layer may use.
const layers = {
  support: [],
  binding: ['support'],
  verbs: ['support', 'binding'],
  cm: ['support', 'binding', 'verbs'],
  capabilities: ['support', 'binding', 'verbs', 'cm'],
  memory: ['support', 'binding', 'verbs'],
  transport: ['support', 'verbs', 'cm', 'capabilities', 'memory'],
  net: ['support', 'cm', 'transport'],
  transfer: ['support', 'verbs', 'memory'],
  rpc: ['support', 'verbs', 'cm', 'memory', 'transfer', 'transport'],
  mooncake: ['support', 'verbs', 'cm', 'memory', 'transfer', 'transport'],
  valkey: ['support', 'verbs', 'cm', 'memory', 'transport'],
  fabric: ['support', 'binding', 'verbs', 'cm', 'capabilities'],
  bench: ['support', 'verbs', 'cm', 'capabilities', 'net', 'rpc'],
  vm: ['support'],
  cli: ['support', 'binding', 'verbs', 'cm', 'capabilities', 'transport', 'net', 'rpc', 'fabric', 'bench', 'vm'],
};

// Each of these may use those before it.
const verbs = [
  'resource',
  'device',
  'address',
  'memory',
  'requests',
  'completion',
  'promises',
  'queue-pair',
  'objects',
];
const verbsFolders = Object.fromEntries(verbs.map((name, place) => [`verbs/${name}`, verbs.slice(0, place)]));

module.exports = typescript.config(
  { ignores: ['dist', 'build', 'build-*', 'coverage'] },
  javascript.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['test/**'], languageOptions: { globals: globals.jest } },
  {
    files: ['**/*.{ts,mts}'],
    extends: [typescript.configs.recommended],
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  {
    files: ['lib/**'],
    plugins: { layout: { rules: { imports } } },
    rules: {
      'layout/imports': ['error', { ...layers, ...verbsFolders }],
      'no-sequences': ['error', { allowInParentheses: false }],
    },
  },
);
