# This file stays out of the tarball, because package managers take it for an install script.
{
  "variables": { "node_addon_api": "<!(node -p \"require('node-addon-api').include_dir\")" },
  "includes": ["native/addon.gypi"]
}
