package demo

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/image/draw"
)

var orange = color.RGBA{200, 100, 50, 255}

func filled(canvas draw.Image, c color.Color) draw.Image {
	draw.Draw(canvas, canvas.Bounds(), image.NewUniform(c), image.Point{}, draw.Src)
	return canvas
}

func asPNG(t *testing.T, picture image.Image) []byte {
	var file bytes.Buffer
	require.NoError(t, png.Encode(&file, picture))
	return file.Bytes()
}

func asJPEG(t *testing.T, picture image.Image) []byte {
	var file bytes.Buffer
	require.NoError(t, jpeg.Encode(&file, picture, &jpeg.Options{Quality: 100}))
	return file.Bytes()
}

func fixture(t *testing.T, name string) []byte {
	file, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return file
}

// normalised takes levels from 0 to 255.
func normalised(rgb [3]float64) [3]float64 {
	return [3]float64{(rgb[0]/255 - 0.485) / 0.229, (rgb[1]/255 - 0.456) / 0.224, (rgb[2]/255 - 0.406) / 0.225}
}

func TestEveryKindOfImageGivesItsColour(t *testing.T) {
	const exact, lossy = 1e-3, 0.04
	box, rgb := image.Rect(0, 0, 9, 7), [3]float64{200, 100, 50}
	for name, c := range map[string]struct {
		file      []byte
		rgb       [3]float64
		tolerance float64
	}{
		"RGB":         {asPNG(t, filled(image.NewRGBA(box), orange)), rgb, exact},
		"grey":        {asPNG(t, filled(image.NewGray(box), color.Gray{77})), [3]float64{77, 77, 77}, exact},
		"paletted":    {asPNG(t, image.NewPaletted(box, color.Palette{orange})), rgb, exact},
		"16-bit":      {asPNG(t, filled(image.NewRGBA64(box), color.RGBA64{128, 0x8000, 0xffff, 0xffff})), [3]float64{0.498, 127.502, 255}, exact},
		"transparent": {asPNG(t, image.NewNRGBA(box)), [3]float64{255, 255, 255}, exact},
		"translucent": {asPNG(t, filled(image.NewNRGBA(box), color.NRGBA{255, 0, 0, 51})), [3]float64{255, 204, 204}, exact},
		"1x1":         {asPNG(t, filled(image.NewRGBA(image.Rect(0, 0, 1, 1)), orange)), rgb, exact},
		"tall":        {asPNG(t, image.NewPaletted(image.Rect(0, 0, 1, 50_000), color.Palette{orange})), rgb, exact},
		"wide":        {asPNG(t, image.NewPaletted(image.Rect(0, 0, 50_000, 2), color.Palette{orange})), rgb, exact},
		"JPEG":        {asJPEG(t, filled(image.NewRGBA(box), orange)), rgb, lossy},
		"grey JPEG":   {asJPEG(t, filled(image.NewGray(box), color.Gray{77})), [3]float64{77, 77, 77}, lossy},
		"CMYK":        {fixture(t, "cmyk.jpg"), rgb, lossy},
		"progressive": {fixture(t, "progressive.jpg"), rgb, lossy},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := computeLocally(t.Context(), c.file)
			require.NoError(t, err)
			for channel, want := range normalised(c.rgb) {
				plane := got.pixels[channel*planeSize:][:planeSize]
				assert.InDelta(t, want, slices.Min(plane), c.tolerance)
				assert.InDelta(t, want, slices.Max(plane), c.tolerance)
			}
		})
	}
}

func TestTheCentreSquareComesOutInCHWOrder(t *testing.T) {
	const margin = 10
	canvas := image.NewRGBA(image.Rect(0, 0, side+2*margin, side))
	for y := range side {
		for x := range side + 2*margin {
			canvas.SetRGBA(x, y, color.RGBA{uint8(x), uint8(y), 7, 255})
		}
	}
	got, err := computeLocally(t.Context(), asPNG(t, canvas))
	require.NoError(t, err)
	assert.Equal(t, header{"png", side + 2*margin, side}, got.header)
	for _, at := range []image.Point{{0, 0}, {223, 0}, {5, 200}, {223, 223}} {
		for channel, want := range normalised([3]float64{float64(at.X + margin), float64(at.Y), 7}) {
			assert.InDelta(t, want, got.pixels[channel*planeSize+at.Y*side+at.X], 1e-3, "channel %d at %v", channel, at)
		}
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	picture := filled(image.NewRGBA(image.Rect(0, 0, 64, 64)), orange)
	pngFile, jpegFile := asPNG(t, picture), asJPEG(t, picture)
	huge := slices.Clone(pngFile) // IHDR is bytes 12 to 29, and its checksum follows
	binary.BigEndian.PutUint32(huge[16:], 100_000)
	binary.BigEndian.PutUint32(huge[20:], 100_000)
	binary.BigEndian.PutUint32(huge[29:], crc32.ChecksumIEEE(huge[12:29]))
	for _, c := range []struct {
		file []byte
		want string
	}{
		{nil, "not a PNG or JPEG"},
		{[]byte("GIF89a and so on"), "not a PNG or JPEG"},
		{pngFile[:20], "truncated"},
		{pngFile[:len(pngFile)-30], "truncated"},
		{jpegFile[:len(jpegFile)-30], "truncated"},
		{huge, "claims 100000x100000 pixels, the limit is 50 million"},
	} {
		_, err := computeLocally(t.Context(), c.file)
		assert.ErrorContains(t, err, c.want)
	}
}
