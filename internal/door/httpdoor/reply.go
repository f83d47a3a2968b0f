package httpdoor

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/compression"
	"github.com/tensorduct/tensorduct/internal/door/jsontensor"
)

// sendReply sends the JSON, and then each binary tensor from where the tensor lies.
func (x *exchange) sendReply(r *door.Reply) error {
	var binary [][]byte
	dataBytes := 0 // that go into the JSON
	for i := range r.Tensors {
		if t := &r.Tensors[i]; t.Form == door.AsBinary {
			binary = append(binary, r.Raw(t))
		} else {
			dataBytes += len(t.Data)
		}
	}
	contentType, encoding := "application/json", x.acceptedEncoding()
	if len(binary) > 0 {
		contentType = "application/octet-stream"
	}
	stateLength := func(jsonBytes int) {
		if len(binary) > 0 {
			x.writer.Header()[jsonLengthHeader] = []string{strconv.Itoa(jsonBytes)}
		}
	}
	if dataBytes <= door.SmallBytes && encoding == "" {
		text, err := jsontensor.AppendReply(make([]byte, 0, 512), r)
		if err != nil {
			return err
		}
		stateLength(len(text))
		x.send(http.StatusOK, contentType, append([][]byte{text}, binary...)...)
		return nil
	}
	if len(binary) > 0 {
		var length byteCounter
		if err := jsontensor.WriteReply(&length, r); err != nil {
			return err
		}
		stateLength(int(length))
	}
	if err := x.sendEncoded(r, contentType, encoding, binary); err != nil {
		panic(http.ErrAbortHandler) // closes the connection, so that part of an answer cannot pass for the whole
	}
	return nil
}

// sendEncoded is for an answer whose length is known only once the answer is made.
func (x *exchange) sendEncoded(r *door.Reply, contentType, encoding string, binary [][]byte) error {
	body := &replyBody{exchange: x, contentType: contentType, gathered: x.pass.NewBuffer()}
	var to io.WriteCloser = body
	if encoding != "" {
		x.writer.Header()["Content-Encoding"] = []string{encoding}
		to = compression.Named(encoding).Compress(body)
	}
	err := jsontensor.WriteReply(to, r)
	for _, part := range binary {
		if err == nil {
			_, err = to.Write(part)
		}
	}
	if err == nil && encoding != "" {
		err = to.Close()
	}
	if err != nil {
		return err
	}
	r.Release()
	return body.Close()
}

// replyBody gathers an answer, so that the answer can be sent with its length. If ordinary memory
// is short the answer is sent in chunks instead, since a reply must not wait for memory.
type replyBody struct {
	*exchange
	contentType string
	gathered    *door.Buffer // nil once chunks are being sent
}

// acceptedEncoding returns "gzip", "deflate" or "".
func (x *exchange) acceptedEncoding() (best string) {
	bestWeight := 0.0
	for entry := range strings.SplitSeq(x.Header.Get("Accept-Encoding"), ",") {
		name, q, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(entry, " ", "")), ";q=")
		if name == "gzip" || name == "deflate" || name == "identity" {
			if weight, _ := strconv.ParseFloat(cmp.Or(q, "1"), 64); weight > bestWeight {
				best, bestWeight = strings.TrimPrefix(name, "identity"), weight
			}
		}
	}
	return best
}

func (b *replyBody) Write(data []byte) (int, error) {
	if b.gathered == nil {
		return len(data), b.write(data)
	}
	admitted := len(b.gathered.Data)+len(data) <= door.SmallBytes || b.pass.Ordinary.TryUse(int64(len(data)))
	if admitted && b.gathered.Grow(len(data)) == nil {
		b.gathered.Data = append(b.gathered.Data, data...)
		return len(data), nil
	}
	b.begin(http.StatusOK, b.contentType)
	err := b.write(b.gathered.Data, data)
	b.gathered = nil
	b.pass.DropBuffers()
	return len(data), err
}

func (b *replyBody) Close() error {
	if b.gathered != nil {
		b.send(http.StatusOK, b.contentType, b.gathered.Data)
	}
	return nil
}

type byteCounter int

func (c *byteCounter) Write(data []byte) (int, error) {
	*c += byteCounter(len(data))
	return len(data), nil
}
