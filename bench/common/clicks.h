// How often the keys of real click logs occur.
#ifndef BENCH_COMMON_CLICKS_H
#define BENCH_COMMON_CLICKS_H

#include <vector>

namespace bench {

// A key is a value in a categorical column of the Criteo and Avazu samples.
struct ClickCounts {
    std::vector<double> repeated; // Of each key that occurs more than once, the commonest first.
    double seen_once = 0;         // How many keys occur once.
};

// Empty unless the logs are under $STEPWELL_TEST_DATA/clicks.
const ClickCounts &click_counts();

} // namespace bench

#endif
