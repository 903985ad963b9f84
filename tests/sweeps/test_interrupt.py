import asyncio
import time

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager


def test_interrupt_in_a_real_kernel_keeps_the_rows_and_starts_no_request(stub):
    async def reply(body):
        await asyncio.sleep(0 if len(stub.bodies) <= 5 else 600)
        return "ok"

    stub.reply = reply
    kernel = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    kernel.start_kernel()
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        cell = client.execute(
            f"from llmlab import Lab; lab = Lab('vllm/m', base_url={stub.url!r}, concurrency=2)\n"
            "lab.sweep('a', 'temperature', [0, 1], samples=50)",
            stop_on_error=False,
        )
        while len(stub.bodies) < 7:
            time.sleep(0.01)
        kernel.interrupt_kernel()
        replies = iter(lambda: client.get_shell_msg(timeout=60), None)
        ending = next(reply for reply in replies if reply["parent_header"]["msg_id"] == cell)
        assert ending["content"]["ename"] == "KeyboardInterrupt"
        counts = {"counts": "len(lab.last_run.frame), int(lab.runs().rows[1])"}
        answer = client.execute_interactive("import time; time.sleep(0.3)", user_expressions=counts, timeout=60)
        assert answer["content"]["user_expressions"]["counts"]["data"]["text/plain"] == "(5, 5)"
        assert len(stub.bodies) == 7
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
