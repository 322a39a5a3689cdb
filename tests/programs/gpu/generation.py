"""Serves transformers' generation loop over HTTP on loopback, with a small Llama of random weights.

It prints its port. GET /N generates N tokens, and GET /profiled/N does so between CUDA's profiler
calls. GET /torch/N answers with the number of commands that torch's profiler sees in that.
GET /cumsum/N launches a kernel that the model does not use.
"""

from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
import transformers

torch.manual_seed(0)
config = transformers.LlamaConfig(
    hidden_size=768, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=12
)
model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
prompt = torch.randint(config.vocab_size, (4, 128), device="cuda")


def generate(count):
    tokens = model.generate(prompt, min_new_tokens=count, max_new_tokens=count, pad_token_id=0)
    return tokens[0, -count:].tolist()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        *way, count = self.path.split("/")[1:]
        if way == ["torch"]:
            with torch.profiler.profile() as profile:
                generate(int(count))
            answer = sum(event.device_type.name == "CUDA" for event in profile.events())
        elif way == ["cumsum"]:
            ones = torch.ones(4096, 4096, device="cuda", dtype=torch.float64)
            answer = [ones.cumsum(0)[-1, 0].item() for _ in range(int(count))]
        elif way == ["profiled"]:
            with torch.cuda.profiler.profile():
                answer = generate(int(count))
        else:
            answer = generate(int(count))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(answer).encode())

    def log_message(self, *_):
        pass


generate(20)
torch.ones(8, 8, device="cuda", dtype=torch.float64).cumsum(0)  # This loads its kernel.
server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
