package tensor

// axis is one dimension of an array, with the bytes between its neighbours in
// the source and in the destination.
type axis struct{ size, srcStride, dstStride int }

// toRowMajor returns the elements of a column-major array in row-major order:
// src itself if the two orders agree, or else new aligned memory.
func toRowMajor(src []byte, shape Shape, itemBytes int) []byte {
	if len(src) == 0 {
		return src
	}
	// Leaving out dimensions of 1 keeps the time linear at any rank.
	var axes []axis
	srcStride, dstStride := itemBytes, len(src)
	for _, dim := range shape {
		if size := int(dim); size > 1 {
			dstStride /= size
			axes = append(axes, axis{size, srcStride, dstStride})
			srcStride *= size
		}
	}
	if len(axes) < 2 {
		return src
	}
	dst := alignedBytes(len(src))
	transposePlanes(dst, src, axes[0], axes[len(axes)-1], axes[1:len(axes)-1])
	return dst
}

// transposePlanes copies one plane of rows and columns for each index of the
// axes between them. The source is dense along rows and the destination along
// columns, so it goes tile by tile to use whole cache lines of both.
func transposePlanes(dst, src []byte, rows, columns axis, between []axis) {
	if len(between) > 0 {
		outer := between[0]
		for i := range outer.size {
			transposePlanes(dst[i*outer.dstStride:], src[i*outer.srcStride:], rows, columns, between[1:])
		}
		return
	}
	const tile = 16
	itemBytes := rows.srcStride
	for top := 0; top < rows.size; top += tile {
		for left := 0; left < columns.size; left += tile {
			for row := top; row < min(top+tile, rows.size); row++ {
				for column := left; column < min(left+tile, columns.size); column++ {
					to, from := row*rows.dstStride+column*itemBytes, row*itemBytes+column*columns.srcStride
					copy(dst[to:to+itemBytes], src[from:from+itemBytes])
				}
			}
		}
	}
}
