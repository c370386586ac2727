package docker

import (
	"context"

	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// ImageID returns the id of an image that the engine has. Unlike a tag, it
// always names the same content.
func (r *Runtime) ImageID(ctx context.Context, image string) (string, error) {
	info, err := r.engine.ImageInspect(ctx, image)
	if err != nil {
		return "", dockerapi.Wrap("find the image "+image, err)
	}
	return info.ID, nil
}
