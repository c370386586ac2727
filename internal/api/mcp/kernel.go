package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/kernelboxd/kernelboxd/internal/client"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	maxImages           = 8
	maxChangedListBytes = 2000
)

type runCodeArguments struct {
	Code     string  `json:"code"`
	Language string  `json:"language,omitempty" jsonschema:"python (default) or bash"`
	Timeout  float64 `json:"timeout,omitempty" jsonschema:"Seconds"`
	inThread
}

var runCodeTool = tool[runCodeArguments]{
	name: "run_code",
	description: "Run code in a sandboxed IPython session. Variables, imports and files last between calls. " +
		"Returns what it prints, the last expression's value, and plots as images. The working directory is /workspace.",
	createsSession: true,
	call:           runCode,
}

func runCode(ctx context.Context, in Target, args runCodeArguments) (*sdk.CallToolResult, error) {
	answer, err := in.Daemon.Execute(ctx, in.Thread, client.Cell{Code: args.Code, Language: args.Language, TimeoutSeconds: args.Timeout})
	if client.HasCode(err, "draining") || client.HasCode(err, "owner_unavailable") {
		return nil, fmt.Errorf("the code may have run, so check before repeating it: %w", err)
	}
	if err != nil {
		return nil, err
	}
	var reply session.Reply
	if err := json.Unmarshal(answer.Raw, &reply); err != nil {
		return nil, fmt.Errorf("the code ran, but its reply cannot be read: %w", err)
	}
	result := resultOf(text("%s%s", reply.Text, changedFiles(reply.Files)))
	result.Content = append(result.Content, images(reply.Displays)...)
	result.IsError = reply.Status != session.StatusOK
	return result, nil
}

func changedFiles(files []session.ChangedFile) string {
	if len(files) == 0 {
		return ""
	}
	lines := make([]string, len(files))
	for i, file := range files {
		lines[i] = fmt.Sprintf("%s (%d bytes)", oneLine(file.Path), file.Size)
	}
	return "\n\nFILES CHANGED:\n" + list(lines, maxChangedListBytes, false)
}

func images(displays []session.Display) (content []sdk.Content) {
	omitted := 0
	for _, display := range displays {
		data, isImage := imageData(display)
		if image := asImage(data); image != nil && len(content) < maxImages {
			content = append(content, image)
		} else if isImage {
			omitted++
		}
	}
	if omitted > 0 {
		content = append(content, text("[Images not attached: %d. A reply carries at most %d valid images of up to %d bytes and %d pixels a side.]",
			omitted, maxImages, maxImageBytes, maxImageSide))
	}
	return content
}

func imageData(display session.Display) (data []byte, isImage bool) {
	for _, mediaType := range imageTypes {
		if encoded, has := display.Data[mediaType]; has {
			if json.Unmarshal(encoded, &data) != nil {
				return nil, true
			}
			return data, true
		}
	}
	return nil, false
}

var listVariablesTool = tool[inThread]{
	name:        "list_variables",
	description: "List the session's variables, with their types and sizes.",
	readOnly:    true,
	call:        listVariables,
}

func listVariables(ctx context.Context, in Target, _ inThread) (*sdk.CallToolResult, error) {
	found, err := in.Daemon.Variables(ctx, in.Thread)
	if err != nil {
		return nil, err
	}
	if len(found.Variables) == 0 {
		return resultOf(text("There are no variables.")), nil
	}
	lines := make([]string, len(found.Variables))
	for i, variable := range found.Variables {
		lines[i] = oneLine(variable.Name) + ": " + oneLine(variable.Type)
		if len(variable.Shape) > 0 {
			lines[i] += ", shape " + strings.ReplaceAll(fmt.Sprint(variable.Shape), " ", ", ")
		} else if variable.Size != nil {
			lines[i] += fmt.Sprintf(", length %d", *variable.Size)
		}
	}
	return resultOf(text("%s", list(lines, maxListBytes, found.Truncated))), nil
}

var resetTool = tool[inThread]{
	name:        "reset",
	description: "Restart Python. All variables and imports are lost; files are kept.",
	call:        reset,
}

func reset(ctx context.Context, in Target, _ inThread) (*sdk.CallToolResult, error) {
	if err := in.Daemon.Restart(ctx, in.Thread); err != nil {
		return nil, err
	}
	return resultOf(text("Python was restarted. Variables and imports are gone; files are kept.")), nil
}
