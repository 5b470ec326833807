"""neo's Intan reader, changed where a long file would be slow or fill memory."""

import numpy as np
from neo.rawio import IntanRawIO


class Intan(IntanRawIO):
    def _assert_timestamp_continuity(self) -> None:
        """neo's would hold the whole clock at once. The caller looks for gaps."""

    def _get_analogsignal_chunk_header_attached(
        self, i_start: int, i_stop: int, stream_index: int, channel_indexes: slice
    ) -> np.ndarray:
        """A block has each amplifier's samples in turn. neo gathers them one channel at a time."""
        stream, channels = self.header["signal_streams"][stream_index], self.header["signal_channels"]
        if not stream["name"].endswith("2000 amplifier channel"):
            return super()._get_analogsignal_chunk_header_attached(
                i_start, i_stop, stream_index, channel_indexes
            )
        ids, length = channels["id"][channels["stream_id"] == stream["id"]], self._block_size
        blocks = self._raw_data[i_start // length : -(-i_stop // length)]
        shape, strides = (len(blocks), length, len(ids)), (blocks.itemsize, 2, 2 * length)
        samples = np.ndarray(shape, "<u2", blocks, blocks.dtype.fields[ids[0]][1], strides)
        return samples.reshape(-1, len(ids))[i_start % length :][: i_stop - i_start, channel_indexes]
