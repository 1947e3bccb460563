// Several test files as one. Jest loads the library anew for each file, which takes a guest about 4 s.
const { join } = require('node:path');

describe.each(process.env.RDMA_VERBS_FILES.split(','))('%s', (file) => void require(join(__dirname, '../..', file)));
