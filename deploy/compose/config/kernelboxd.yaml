# Settings, profiles and tenants: see docs/configuration.md.
deployment: compose
drain-timeout: 30s
