package control

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhoIsAdmitted(t *testing.T) {
	private := access{owner: 1000, gid: -1}
	assert.True(t, private.admits(1000, nil))
	assert.True(t, private.admits(0, nil))
	assert.False(t, private.admits(1001, []int{1000, 0}))
	open := access{owner: 0, gid: 7, uids: []int{1001}}
	assert.True(t, open.admits(1001, nil))
	assert.True(t, open.admits(1002, []int{1002, 7}))
	assert.False(t, open.admits(1000, []int{1001}))
}
