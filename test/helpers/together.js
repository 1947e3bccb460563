// A suite's files as one. Jest loads the library anew for each file, which takes a guest about 4 s.
const { join } = require('node:path');
const { filesIn } = require('../../scripts/test-files');

describe.each(filesIn(process.env.RDMA_VERBS_PROFILE))('%s', (file) => void require(join(__dirname, '../..', file)));
