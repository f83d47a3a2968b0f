package demo

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // registers the format
	_ "image/png"  // registers the format

	"golang.org/x/image/draw"
)

const (
	side       = 224
	planeSize  = side * side
	tensorSize = 3 * planeSize
	// maxPixels admits a 48-megapixel photograph, and bounds what a header can make the decoder allocate.
	maxPixels = 50_000_000
)

// The statistics of ImageNet's red, green and blue, on a scale of 0 to 1.
var (
	channelMean = [3]float32{0.485, 0.456, 0.406}
	channelStd  = [3]float32{0.229, 0.224, 0.225}
)

// header is what an image file says of itself.
type header struct {
	format        string
	width, height int64
}

// readHeader decodes no pixels.
func readHeader(file []byte) (header, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(file))
	h := header{format, int64(config.Width), int64(config.Height)}
	switch {
	case errors.Is(err, image.ErrFormat):
		return h, errors.New("not a PNG or JPEG image")
	case err != nil:
		return h, undecodable(err)
	case h.width == 0 || h.height == 0:
		return h, errors.New("the image has no pixels")
	case h.width*h.height > maxPixels:
		return h, fmt.Errorf("the image claims %dx%d pixels, the limit is %d million", h.width, h.height, maxPixels/1_000_000)
	}
	return h, nil
}

func undecodable(err error) error {
	return fmt.Errorf("the image is truncated, damaged or of an unsupported kind: %w", err)
}

// preprocess fills pixels, in CHW order, from a file that readHeader accepts. It
// takes the largest square at the centre, lays it over white, resizes it and
// normalises each channel.
func preprocess(pixels []float32, file []byte) error {
	source, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return undecodable(err)
	}
	bounds := source.Bounds()
	edge := min(bounds.Dx(), bounds.Dy())
	square := image.Rect(0, 0, edge, edge).Add(bounds.Min).Add(image.Pt(bounds.Dx()-edge, bounds.Dy()-edge).Div(2))

	resized := image.NewRGBA64(image.Rect(0, 0, side, side))
	draw.Draw(resized, resized.Rect, image.White, image.Point{}, draw.Src)
	draw.BiLinear.Scale(resized, resized.Rect, source, square, draw.Over, nil)
	for i := range planeSize {
		pixel := resized.RGBA64At(i%side, i/side)
		for channel, value := range [3]uint16{pixel.R, pixel.G, pixel.B} {
			pixels[channel*planeSize+i] = (float32(value)/0xffff - channelMean[channel]) / channelStd[channel]
		}
	}
	return nil
}
