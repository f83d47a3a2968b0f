package demo

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"math"
	"os"

	"github.com/tensorduct/tensorduct/internal/settings"
)

const maxFileBytes = 128 << 20

// Image is an image file.
type Image struct {
	Name string
	File []byte
}

// ReadImage reads a file, which [Run] then checks.
func ReadImage(path string) (Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return Image{}, err
	}
	if len(data) > maxFileBytes {
		return Image{}, fmt.Errorf("%s: the file is larger than the limit of %s", path, settings.FormatSize(maxFileBytes))
	}
	return Image{path, data}, nil
}

// DrawImage makes a PNG of ripples on a gradient.
func DrawImage() (Image, error) {
	const width, height = 640, 480
	canvas := image.NewRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			ripple := math.Sin(math.Hypot(float64(x-width/2), float64(y-height/2)) / 8)
			canvas.SetRGBA(x, y, color.RGBA{uint8(255 * x / width), uint8(255 * y / height), uint8(128 + 127*ripple), 255})
		}
	}
	var file bytes.Buffer
	err := png.Encode(&file, canvas)
	return Image{"a drawing of ripples", file.Bytes()}, err
}
