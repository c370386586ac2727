package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestTwoConversationsOnARemoteEngine(t *testing.T) {
	t.Parallel()
	_, engine := harness.ForwardEngine(t)
	d := harness.StartWith(t, harness.Options{Env: []string{engine}})
	sales, stock := d.Session(t), d.Session(t)
	sales.Upload("in.csv", "item,amount\nnut,3\nbolt,4\nnut,5\n")
	stock.Upload("in.csv", "item,amount\nnut,100\n")

	// turn gives both conversations their cells at once.
	turn := func(code string) (ofSales, ofStock harness.Reply) {
		first, second := sales.BeginRun(strings.ReplaceAll(code, "FRAME", "sales")), stock.BeginRun(strings.ReplaceAll(code, "FRAME", "stock"))
		return first.Wait().Reply(), second.Wait().Reply()
	}
	a, b := turn("import pandas as pd\nFRAME = pd.read_csv('in.csv')\nlen(FRAME)")
	require.Equal(t, []string{"RETURN VALUE:\n3", "RETURN VALUE:\n1"}, []string{a.Text, b.Text})

	a, b = turn("FRAME['price'].sum()")
	for _, mistake := range []harness.Reply{a, b} {
		assert.Equal(t, "error", mistake.Status)
		assert.True(t, strings.HasPrefix(mistake.Text, "ERROR: KeyError: 'price'\n"), mistake.Text)
	}

	a, b = turn("import matplotlib.pyplot as plt\nplt.plot(FRAME.amount)\nplt.show()\nint(FRAME.amount.sum())")
	assert.Equal(t, []string{"12", "100"}, []string{a.Result, b.Result})
	require.Len(t, a.Displays, 1)
	assert.Contains(t, a.Displays[0].Data, "image/png")

	assert.Equal(t, "NameError", sales.Run("stock").Error.Name)
	assert.Equal(t, "NameError", stock.Run("sales").Error.Name)

	containers := d.Containers(t)
	require.Len(t, containers, 2)
	for _, container := range containers {
		const format = "{{range .Mounts}}{{.Type}} {{end}}binds={{len .HostConfig.Binds}} ports={{len .HostConfig.PortBindings}}"
		assert.Equal(t, strings.Repeat("volume ", 4)+"binds=0 ports=0", harness.Docker(t, "inspect", "--format", format, container))
	}
	sales.Delete()
	stock.Delete()
	d.AwaitSandboxes(t)
}
