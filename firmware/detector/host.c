/* What Python calls, in a detector compiled for the host. */
#include "host_detector.h"

int host_state_bytes(void) { return (int)sizeof(host_detector); }

/* Returns how many bins it wrote. */
int host_feed(host_detector *detector, const int32_t *thresholds, host_feature_t *features, const int16_t *frames,
    size_t count)
{
    int bins = 0;
    for (size_t done = 0u; done < count;) {
        done += host_detector_scan(detector, &frames[done * HOST_CHANNELS], count - done);
        bins += host_detector_take(detector, thresholds, &features[(size_t)bins * HOST_FEATURES]);
    }
    return bins;
}
